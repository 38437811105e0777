"""Checks that involve more than one key."""

import math
from collections.abc import Iterator

from gyroweave.case.effects import Values, has_adiabatic_electrons
from gyroweave.case.syntax import Remark

MAX_STEPS = 10**12


def count_steps(duration: float, time_step: float) -> int:
    """The nearest whole number of steps, with halves rounded up."""
    return math.floor(duration / time_step + 0.5)


def contradictions(values: Values) -> Iterator[Remark]:
    yield from _grid_contradictions(values)
    yield from _electron_contradictions(values)
    if values["RMIN"] >= values["RMAJ"]:
        yield Remark(f"must be below RMAJ={values['RMAJ']}", key="RMIN")
    steps = count_steps(values["MAX_TIME"], values["DELTA_T"])
    if not 1 <= steps <= MAX_STEPS:
        limits = f"from 1 to {MAX_STEPS:.0e} steps of DELTA_T={values['DELTA_T']}"
        yield Remark(f"must be {limits}", key="MAX_TIME")


def _grid_contradictions(values: Values) -> Iterator[Remark]:
    n_theta = int(values["N_THETA"])
    if n_theta % values["THETA_PLOT"]:
        divisors = ", ".join(str(d) for d in range(1, n_theta + 1) if n_theta % d == 0)
        yield Remark(f"must divide N_THETA={n_theta}: use one of {divisors}", key="THETA_PLOT")
    if n_theta < values["NUP_THETA"]:
        yield Remark(f"must be at least NUP_THETA={values['NUP_THETA']}", key="N_THETA")
    if values["BOX_SIZE"] != 1:
        if values["PX0"] != 0:
            yield Remark("needs BOX_SIZE=1; otherwise it must be 0", key="PX0")
        if values["H_PRINT_FLAG"] == 1 and values["N_TOROIDAL"] == 1:
            yield Remark("needs BOX_SIZE=1; otherwise it must be 0", key="H_PRINT_FLAG")


def _species_numbers(values: Values) -> range:
    return range(1, int(values["N_SPECIES"]) + 1)


def _electron_contradictions(values: Values) -> Iterator[Remark]:
    negative = [f"Z_{i}" for i in _species_numbers(values) if values[f"Z_{i}"] < 0]
    if has_adiabatic_electrons(values):
        cause = "electrons are adiabatic (AE_FLAG=1 or N_SPECIES=1)"
        for name in negative:
            yield Remark(f"must be above 0, because {cause}", key=name)
        if values["N_FIELD"] > 1:
            yield Remark(f"must be 1, because {cause}", key="N_FIELD")
        return
    if not negative:
        advice = "give one species Z=-1, or set AE_FLAG=1 for adiabatic electrons"
        yield Remark(f"includes no electrons; {advice}", key="N_SPECIES")
    for name in negative[1:]:
        yield Remark(f"must be above 0, because {negative[0]} is the electrons", key=name)
    if values["N_FIELD"] > 1 and values["BETAE_UNIT"] == 0:
        yield Remark("needs BETAE_UNIT above 0; otherwise it must be 1", key="N_FIELD")


def likely_mistakes(values: Values) -> Iterator[Remark]:
    """What can be run, and is sometimes meant, but more often is not."""
    numbers = _species_numbers(values)
    charges = [values[f"Z_{i}"] * values[f"DENS_{i}"] for i in numbers]
    if has_adiabatic_electrons(values):
        charges.append(-values["DENS_AE"])
    imbalance = sum(charges) / -min(charges)
    if abs(imbalance) > 1e-3:
        yield Remark(f"the charges are out of balance by {imbalance:.2%} of the electrons' charge")
    for i in numbers:
        if values[f"Z_{i}"] < 0 and values[f"MASS_{i}"] == 1:
            yield Remark("makes the electrons as heavy as deuterium", key=f"MASS_{i}")
    if count_steps(values["MAX_TIME"], values["DELTA_T"]) < values["PRINT_STEP"]:
        yield Remark("is longer than the run, so no record will be written", key="PRINT_STEP")
    if values["N_RADIAL"] % values["BOX_SIZE"]:
        yield Remark(f"is not a multiple of BOX_SIZE={values['BOX_SIZE']}", key="N_RADIAL")
