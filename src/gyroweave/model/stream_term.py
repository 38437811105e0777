"""STREAM_TERM: an artificial factor on streaming and trapping, for probing their role."""

import numpy as np

from gyroweave.model.arrays import Real
from gyroweave.model.model import Model

# The species, and whether the factor acts at n = 0 and at n > 0.
_TARGETS = {
    1: (0, True, False),
    2: (0, False, True),
    12: (0, True, True),
    3: (1, True, False),
    4: (1, False, True),
    34: (1, True, True),
}


def stream_factors(model: Model) -> Real:
    """(species, n): the factor on the streaming rate and on the mirror force."""
    factors = np.ones((model.grid.n_species, model.grid.n_toroidal))
    if target := _TARGETS.get(model.case.integer("STREAM_TERM")):
        species, zonal, others = target
        chosen = np.where(model.modes.n == 0, zonal, others)
        factors[species : species + 1, chosen] = model.case["STREAM_FACTOR"]
    return factors
