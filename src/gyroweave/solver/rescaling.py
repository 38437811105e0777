"""When a linear harmonic, whose amplitude is arbitrary, is brought back into range."""

import numpy as np

from gyroweave.case import Case
from gyroweave.case.syntax import Remark
from gyroweave.errors import InputError
from gyroweave.model.arrays import Index, Real

# By precision: the amplitude below which a harmonic has decayed, and the power of two that it then
# goes to, which is safe and still plainly decayed. A double's square, which normalises the fluxes,
# must not underflow. A float needs room for the far smaller values that belong to the harmonic.
_DECAYED = {"double": (1e-100, -100), "single": (1e-22, -50)}
_LARGEST_IN_SINGLE = 1e25  # leaves room for h, and for its rate of change


def largest_amplitude(case: Case, precision: str = "double") -> float:
    """As late as the files allow, since until then the fields are those that CGYRO writes."""
    if precision == "single":
        return _LARGEST_IN_SINGLE
    has_single_precision_files = case["HIPREC_FLAG"] == 0 or case["H_PRINT_FLAG"] == 1
    return 1e30 if has_single_precision_files else 1e100


def require_start_in_range(case: Case, precision: str) -> None:
    """A start that is too faint would become zero, before any rescaling could save it."""
    smallest, _ = _DECAYED[precision]
    if precision == "single" and case.grid.n_toroidal > 1 and 0 < abs(case["AMP"]) < smallest:
        problem = f"is too small for single precision; use at least {smallest:g}"
        raise InputError(case.locate(Remark(problem, key="AMP")))


def rescaling_exponents(peaks: Real, largest: float, precision: str = "double") -> Index:
    """For each harmonic, the power of two to divide it by."""
    exponents = np.frexp(peaks)[1].astype(np.int64)
    smallest, faint_exponent = _DECAYED[precision]
    decayed = (peaks > 0) & (peaks < smallest)
    return np.select([peaks > largest, decayed], [exponents, exponents - faint_exponent], 0)
