"""From a `Case` to grids, geometry and coefficients. Nothing here holds state or knows ranks.

Axes come in one order throughout: θ plane, species, energy, pitch, n, p. "Velocity" stands for
(species, energy, pitch) flattened, and "mode" for (n, p) flattened.
"""

from gyroweave.model.model import Model

__all__ = ["Model"]
