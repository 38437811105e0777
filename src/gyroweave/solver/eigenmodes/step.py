"""The step of a single harmonic as a linear map, and the choice of a step that is stable."""

import math

import numpy as np

from gyroweave.backends import Part
from gyroweave.case import Case
from gyroweave.errors import InputError, RunError
from gyroweave.model.arrays import Complex, Real
from gyroweave.model.gyroaverage import PHI
from gyroweave.solver.simulation import Simulation

# The step error at which a run stops by default. A state above it is one that the step garbles.
UNRESOLVED = 0.05
_TRIAL_STEPS, _MOST_TRIAL_STEPS = 24, 400
_BLOW_UP = 1e3
_MOST_SHORTENINGS = 12


def single_harmonic(case: Case) -> Case:
    """The linear case of ky = KY with a fixed step, and nothing that watches or records it."""
    if case["ZF_TEST_MODE"] > 0 or (case["COLLISION_TEST_MODE"] > 0 and case["N_TOROIDAL"] == 1):
        raise InputError(
            f"{case.source}: ZF_TEST_MODE and COLLISION_TEST_MODE follow a state in time, and "
            "have no drift waves to find; use `gyroweave run`"
        )
    keys: dict[str, float] = {"NONLINEAR_FLAG": 0, "DELTA_T_METHOD": 0, "ERROR_TOL": 1e30}
    keys |= {"EXCH_FLAG": 0, "H_PRINT_FLAG": 0, "COLLISION_TEST_MODE": 0, "PRINT_STEP": 10**9}
    if case.grid.n_toroidal > 1:
        # Of the BOX_SIZE field lines of that harmonic, this keeps the one through kx = 0.
        turns = max(1, case.grid.n_radial // case.integer("BOX_SIZE"))
        keys |= {"N_TOROIDAL": 1, "BOX_SIZE": 1, "N_RADIAL": turns, "UP_ALPHA": 0, "NL_MIN": 0}
    return case.replace(**keys)


class Step:
    """M, which advances h by one step. States are flat, and unfold to `shape`, (θ, velocity, p).

    Lengths are measured by the free energy Σ (nT/z²) ⟨h* H⟩, which streaming, drifts and trapping
    conserve. In the plain norm the fast electrons would look like violent instabilities.
    """

    def __init__(self, case: Case, backend: str = "auto", threads: int | None = None) -> None:
        self.simulation = Simulation(case, backend=backend, threads=threads)
        self.model = model = self.simulation.model
        self.time_step = case["DELTA_T"]
        self.count = 0
        grid = model.grid
        self.shape = (grid.n_theta, grid.n_velocity, grid.n_radial)
        planes = range(grid.n_theta)
        response = np.repeat(model.plasma.charge_over_temperature, model.velocity.weight.size)
        factors = np.stack([model.gyroaverage.factors(plane) for plane in planes], axis=1)
        self._adiabatic = response[:, None] * factors.astype(complex)  # (field, θ, velocity, p)
        weight = np.array([model.moment_weights(plane)[PHI].ravel() for plane in planes]) / response
        weight = (model.geometry.average_weight[:, None] * weight)[..., None]
        self._weight = np.broadcast_to(weight, self.shape).astype(complex)
        self._sources = self._weight * self._adiabatic

        # The field equations hold point by point. Their small matrices are found by trial, and are
        # then quicker to apply here than by way of the simulation.
        parts = list(self._adiabatic)
        screening = np.transpose([self.fields(part).real for part in parts], (2, 3, 1, 0))
        moments = np.transpose([self._moments(part).real for part in parts], (2, 3, 1, 0))
        self._solve = screening @ np.linalg.pinv(moments, 1e-30)
        self._solve_for_big_h = np.linalg.solve(screening + np.eye(len(parts)), self._solve)

    def fields(self, h: Complex) -> Complex:
        """(field, θ, p). This leaves the simulation at h."""
        self.simulation.write(Part(), h.reshape(self.shape)[:, :, None].astype(complex, copy=False))
        self.simulation.start_at(0.0)
        return self.simulation.fields[:, :, 0]

    def __call__(self, h: Complex, *, check: bool = False) -> Complex:
        self.fields(h)
        self.simulation.step(check=check)
        self.count += 1
        return self.simulation.read().ravel()

    def error(self, h: Complex) -> float:
        """The relative error of the explicit part of one step from h."""
        self(h, check=True)
        return self.simulation.history.step_error

    def non_adiabatic(self, h: Complex) -> Complex:
        """H = h + (z/T) G F, from h."""
        return h + self._adiabatic_part(self._solve, h)

    def from_non_adiabatic(self, big_h: Complex) -> Complex:
        """h, from H."""
        return big_h - self._adiabatic_part(self._solve_for_big_h, big_h)

    def dual(self, h: Complex) -> Complex:
        """The vector whose `vdot` with another state is their inner product."""
        return np.ravel(self._weight * self.non_adiabatic(h).reshape(self.shape))

    def norm(self, h: Complex) -> float:
        return math.sqrt(abs(np.vdot(self.dual(h), h)))

    def _moments(self, state: Complex) -> Complex:
        """(field, θ, p)."""
        return np.asarray(np.einsum("fjvp,jvp->fjp", self._sources, state.reshape(self.shape)))

    def _adiabatic_part(self, solve: Real, state: Complex) -> Complex:
        fields = np.einsum("jpfg,gjp->fjp", solve, self._moments(state))
        total = self._adiabatic[0] * fields[0, :, None]
        for part, field in zip(self._adiabatic[1:], fields[1:], strict=True):
            total += part * field[:, None]
        return np.ravel(total)

    def blow_up(self) -> float | None:
        """The factor by which one step amplifies states that it garbles, if it does."""
        h = np.random.default_rng(0).standard_normal(self.shape).ravel().astype(complex)
        h /= self.norm(h)
        gain = 1.0  # since the noise was at its least
        for number in range(1, _MOST_TRIAL_STEPS + 1):
            try:
                h = self(h, check=True)
            except RunError:
                return math.inf
            history = self.simulation.history
            growth = math.inf if history.rescalings else self.norm(h)
            garbled = history.step_error > UNRESOLVED
            gain = max(1.0, gain * growth)
            if not math.isfinite(growth) or (garbled and gain > _BLOW_UP and number > 2):
                return growth
            if number >= _TRIAL_STEPS and not (garbled and growth > 1):
                break
            h /= growth
        return None


def stable_step(case: Case, backend: str, threads: int | None) -> Step:
    """The step of DELTA_T if that is stable, or else a shorter one."""
    for _ in range(_MOST_SHORTENINGS):
        step = Step(case, backend, threads)
        growth = step.blow_up()
        if growth is None:
            return step
        # RK4 is stable up to about |z| = 2.8, and beyond it amplifies by about |z|⁴/24.
        case = shortened(case, max(2.0, (24 * min(growth, 1e16)) ** 0.25 / 2))
    raise RunError(
        f"{case.source}: the step is unstable even with DELTA_T={step.time_step:.2g}; look for "
        "extreme values of KY, BETAE_UNIT or the species"
    )


def shortened(case: Case, factor: float) -> Case:
    time_step = float(f"{case['DELTA_T'] / factor:.2g}")
    return case.replace(DELTA_T=time_step, MAX_TIME=time_step)
