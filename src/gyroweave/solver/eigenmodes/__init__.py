"""The leading eigenmodes of the solver's own step, without following them in time."""

from gyroweave.solver.eigenmodes.mode import Mode, Spectrum
from gyroweave.solver.eigenmodes.search import modes

__all__ = ["Mode", "Spectrum", "modes"]
