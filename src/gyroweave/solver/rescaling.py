"""When a linear harmonic, whose amplitude is arbitrary, is brought back into range."""

import numpy as np

from gyroweave.case import Case
from gyroweave.model.arrays import Index, Real

_SMALLEST = 1e-100  # its square, which normalises the fluxes, must not underflow
_FAINT_EXPONENT = -100  # where a decayed harmonic goes: safe, and still plainly decayed


def largest_amplitude(case: Case) -> float:
    """As late as the files allow, since until then the fields are those that CGYRO writes."""
    has_single_precision = case["HIPREC_FLAG"] == 0 or case["H_PRINT_FLAG"] == 1
    return 1e30 if has_single_precision else 1e100


def rescaling_exponents(peaks: Real, largest: float) -> Index:
    """For each harmonic, the power of two to divide it by."""
    exponents = np.frexp(peaks)[1].astype(np.int64)
    decayed = (peaks > 0) & (peaks < _SMALLEST)
    return np.select([peaks > largest, decayed], [exponents, exponents - _FAINT_EXPONENT], 0)
