"""`Simulation`: the state of one case, and the step that advances it."""

import math
import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import NoReturn

import numpy as np
from threadpoolctl import threadpool_limits

from gyroweave.backends import Block, Part, backend_class
from gyroweave.case import Case
from gyroweave.errors import InputError, RunError
from gyroweave.model import Model
from gyroweave.model.arrays import Complex
from gyroweave.model.collisions.dense import DensePropagator
from gyroweave.model.collisions.operator import CollisionOperator
from gyroweave.model.collisions.propagators import factor_planes
from gyroweave.model.fields import FieldSolver
from gyroweave.model.gyroaverage import PHI
from gyroweave.model.initial import initial_plane
from gyroweave.model.shear import ShearTerms
from gyroweave.solver import resources
from gyroweave.solver.adaptive import SubstepError, make_integrator
from gyroweave.solver.continuation import Continuation
from gyroweave.solver.diagnostics import Diagnostics, Fluxes, Snapshot
from gyroweave.solver.frequency import NEGLIGIBLE, Frequency, estimate_frequency
from gyroweave.solver.history import History
from gyroweave.solver.rescaling import largest_amplitude, rescaling_exponents
from gyroweave.solver.shear import DiscreteShift
from gyroweave.solver.source import ZonalSource, take_average

__all__ = ["Continuation", "History", "Simulation"]

# The step error costs two passes over the state, and the state does not depend on it.
ERROR_CHECK_INTERVAL = 20
ERROR_LIMIT = 500  # times ERROR_TOL


class Simulation:
    """Starts from the case's initial condition at t = 0, and writes no files."""

    def __init__(self, case: Case, *, backend: str = "auto", threads: int | None = None) -> None:
        self.case = case
        self.model = Model(case)
        self.threads = resources.choose_threads(case.grid, threads)
        resources.require_memory(self.model, backend, self.threads)
        self._n_field = case.integer("N_FIELD")
        self._largest_amplitude = largest_amplitude(case)

        # Set-up runs one plane in each of our threads, so BLAS must not add its own.
        with threadpool_limits(1):
            self.backend = backend_class(backend)(Block.whole(self.model), self.threads)
            self.timers = self.backend.timers
            self._field_solver = FieldSolver(self.model, self.threads)
            with self.timers("collision set-up"):
                self._prepare_collisions()
        self._diagnostics = Diagnostics(self.backend)
        self._integrator = make_integrator(self.backend)
        self._prepare_shear()
        self._h = self.backend.new_state()
        for plane in range(case.grid.n_theta):
            self.write(Part.plane(plane), initial_plane(self.model, plane).astype(complex))
        self.start_at(0.0)

    def _prepare_collisions(self) -> None:
        planes, receive = self.backend.block.planes, self.backend.set_propagator
        failed = factor_planes(CollisionOperator(self.model), planes, receive, self.threads)
        if not failed:
            return
        needed = sum(map(DensePropagator.memory_needed, failed))
        problem = (
            f"the factored collision step failed its self-check on {len(failed)} of {len(planes)} "
            f"theta planes, and dense matrices for them take {resources.format_bytes(needed)}"
        )
        others = sum(resources.memory_needed(self.model, self.backend.name, self.threads).values())
        if needed + others > resources.memory_available():
            raise InputError(f"{self.case.source}: {problem}; lower DELTA_T, NU_EE or N_XI")
        warnings.warn(f"{problem}; steps will be slower", stacklevel=3)
        try:
            for operator in failed:
                receive(DensePropagator(operator))
        except np.linalg.LinAlgError as error:
            advice = "look for extreme values of NU_EE, DELTA_T, KY or the species"
            raise InputError(
                f"{self.case.source}: the collision step is singular; {advice}"
            ) from error

    def _prepare_shear(self) -> None:
        shear = ShearTerms(self.model)
        self._shift = DiscreteShift(self.backend, shear) if shear.shift_rate.any() else None
        self._source = ZonalSource(self.backend, shear) if shear.has_source else None
        if shear.has_curvature:
            warnings.warn("profile curvature (GLOBAL_FLAG=1) is experimental", stacklevel=3)

    def start_at(self, time: float, step: int = 0, step_proposal: float | None = None) -> None:
        """Take h as it stands for the state at this time, as CGYRO does. Call it after `write`."""
        self.resume(time, step, Continuation({"step_proposal": step_proposal}))

    def resume(self, time: float, step: int, continuation: Continuation) -> None:
        """Go on exactly where `continuation` was taken. Call this after `write`."""
        proposal = continuation.scalars.get("step_proposal") or 0.0
        self._integrator.proposal = proposal if proposal > 0 else math.inf
        if self._shift:
            self._shift.restore(continuation)
        if not self._source and "source_average" in continuation.arrays:
            take_average(self.backend, self._h)
        self._fields = self._solve_fields(self._h)
        if self._source:
            self._source.start_at(time, self._h)
            self._source.restore(continuation)
            with self._before_source():
                self._fields = self._solve_fields(self._h)
            self._refresh_upwind_rows()

        self.history = History(time, step)
        self.history.past_fields.extend([self._fields] * 3)
        if self.case["EXCH_FLAG"] == 1:
            self.history.snapshots.extend([self._snapshot()] * 2)
        self.history.restore(continuation, self.case["DELTA_T"], self._n_field)

    def continuation(self) -> Continuation:
        """A copy of all that the next steps depend on, besides h, the time and the step count."""
        saved = Continuation({"step_proposal": self.step_proposal})
        self.history.save(saved, self.case["DELTA_T"], self._n_field)
        for stage in (self._shift, self._source):
            if stage:
                stage.save(saved)
        return saved

    def step(self, *, check: bool = False) -> None:
        """Advance by DELTA_T. With `check`, the step error is measured even if it is not due."""
        history = self.history
        if self.case["EXCH_FLAG"] == 1 and self._steps_to_record() <= 2:
            with self.timers("output"):
                history.snapshots.append(self._snapshot())
        check = check or self._steps_to_record() == 1 or history.step % ERROR_CHECK_INTERVAL == 2
        history.tick(self.case["DELTA_T"])
        history.past_fields.append(self._fields)

        with np.errstate(all="ignore"):  # a blow-up is reported below, once
            self._explicit_step()
            with self.timers("checks"):
                error = self._integrator.error_norm(self._h) if check else None
            fields = self._solve_fields(self._h)
            with self.timers("collisions"):
                self.backend.collide(self._h, fields)
            if self._shift:
                with self.timers("linear"):
                    self._shift.apply(self._h)
            self._fields = self._solve_fields(self._h)
            if self._source:
                with self.timers("linear"):
                    self._source.apply(self._h)
                self._refresh_upwind_rows()
            with self.timers("checks"):
                self._guard(error)

    def _explicit_step(self) -> None:
        amend = self._amend_stale_stage if self._source and self._source.stale else None
        try:
            self._h = self._integrator.step(
                self._h, self._fields, self.case["DELTA_T"], self._solve_fields, amend
            )
        except SubstepError as error:
            self._give_up(str(error))

    def _amend_stale_stage(self, out: object, weight: float, state: object) -> None:
        if self._source:
            with self.timers("linear"):
                self._source.amend(out, weight, state)

    def _refresh_upwind_rows(self) -> None:
        """After the source the fields stay as they were, but these rows follow the new h."""
        rows = self._solve_fields(self._h)
        rows[: self._n_field] = self._fields[: self._n_field]
        self._fields = rows

    def _before_source(self) -> AbstractContextManager[None]:
        """The state that the fields belong to, from which all output forms H."""
        return self._source.undone(self._h) if self._source else nullcontext()

    def advance(self, steps: int) -> None:
        for remaining in reversed(range(steps)):
            self.step(check=remaining == 0)

    def _solve_fields(self, state: object) -> Complex:
        with self.timers("fields"):
            return self._field_solver.solve(self.backend.moments(state))

    def _steps_to_record(self) -> int:
        interval = self.case.integer("PRINT_STEP")
        return interval - self.history.step % interval

    def _snapshot(self) -> Snapshot:
        with self._before_source():
            return self._diagnostics.snapshot(self._h, self._fields)

    def _guard(self, error: float | None) -> None:
        # Every element of h enters some moment, so a NaN anywhere shows in the fields.
        peak = float(np.abs(self._fields.view(float)).max())
        size = 1.0 if error is None else self.backend.norm([(1, self._h)])
        if not math.isfinite(peak + size + (error or 0)):
            self._give_up("the solution overflowed or became NaN")
        if error is not None:
            self.history.step_error = error / size if size else 0.0
            if self.steps > 2:  # the initial condition is not smooth, so it gets time to settle
                self.require_accuracy()
        if not self.case.nonlinear and (error is not None or peak > self._largest_amplitude):
            self._rescale()

    @property
    def accurate(self) -> bool:
        """Whether the step error was within its limit when last measured."""
        return self.history.step_error <= ERROR_LIMIT * self.case["ERROR_TOL"]

    def require_accuracy(self) -> None:
        if not self.accurate:
            self._give_up(
                f"the step error is {self.history.step_error:.2g}, above the limit of "
                f"{ERROR_LIMIT} * ERROR_TOL = {ERROR_LIMIT * self.case['ERROR_TOL']:.2g}"
            )

    def _give_up(self, symptom: str) -> NoReturn:
        with np.errstate(all="ignore"):
            limit = self._integrator.stability_limit(self._solve_fields)
        time_step = min(self.case["DELTA_T"] / 2, limit / 3)  # near the limit, steps are inaccurate
        advice = f"Try DELTA_T={time_step:.2g}"
        if self.case["DELTA_T_METHOD"] != 0:
            advice += ", or a larger ERROR_TOL"
        if self.model.has_bracket:
            advice += ". If it recurs, lower AMP, or raise N_RADIAL or UP_RADIAL"
        raise RunError(
            f"Integration error exceeded limit. At t={self.time:.6g} {symptom}. {advice}"
        )

    def _rescale(self) -> None:
        """Keep the harmonics of a linear run in range, by exact powers of two."""
        peaks = np.abs(self._fields).max(axis=(0, 1, 3))
        exponents = rescaling_exponents(peaks, self._largest_amplitude)
        if not exponents.any():
            return
        factor = np.ldexp(1.0, -exponents)[:, None]
        for part in map(Part.plane, range(len(self.backend.block.stored_planes))):
            self.write(part, factor * self.read(part))
        history = self.history
        history.rescalings.append(
            {int(n): int(e) for n, e in zip(self.model.modes.n, exponents, strict=True) if e}
        )
        self._fields = factor * self._fields
        history.rescale(factor)

    @property
    def time(self) -> float:
        return self.history.time

    @property
    def steps(self) -> int:
        return self.history.step

    @property
    def step_proposal(self) -> float:
        """The length that the next substep is tried with: DELTA_T, unless the method adapts."""
        adapts = self.case["DELTA_T_METHOD"] != 0
        return min(self._integrator.proposal if adapts else math.inf, self.case["DELTA_T"])

    @property
    def fields(self) -> Complex:
        """(field, θ, n, p): φ, and then A∥ and δB∥ if the case has them. Read-only."""
        view = self._fields[: self._n_field]
        view.flags.writeable = False
        return view

    def read(self, part: Part | None = None) -> Complex:
        """A copy of h, or of a part of it, with the axes (θ, velocity, n, p)."""
        return self.backend.read(self._h, part or Part())

    def read_for_restart(self, part: Part) -> Complex:
        """Like `read`, with the source's mean where CGYRO's restart file has it."""
        values = self.read(part)
        if self._source:
            self._source.insert_average(part, values)
        return values

    def write(self, part: Part, values: Complex) -> None:
        self.backend.write(self._h, part, values)

    def field_error(self) -> float:
        """How far the fields are from a quadratic extrapolation of the three steps before."""
        oldest, older, old = (past[: self._n_field] for past in self.history.past_fields)
        size = np.abs(self.fields).sum()
        departure = np.abs(self.fields - (3 * (old - older) + oldest)).sum()
        return float(departure / size) if size else 0.0

    def frequency(self, negligible: float = NEGLIGIBLE) -> Frequency:
        previous = self.history.past_fields[-1][PHI]
        return estimate_frequency(self._fields[PHI], previous, self.case["DELTA_T"], negligible)

    def fluxes(self) -> Fluxes:
        """The exchange is known only at multiples of PRINT_STEP, and left out at other steps."""
        at_record = self.steps % self.case.integer("PRINT_STEP") == 0
        past = self.history.snapshots if at_record else ()
        with self._before_source():
            return self._diagnostics.fluxes(self._h, self._fields, past)

    def flux_harmonics(self) -> Complex:
        """(field, channel, species, n, l): the fluxes' radial harmonics, up to N_GLOBAL."""
        with self._before_source():
            return self._diagnostics.flux_harmonics(self._h, self._fields)

    def fluid_moments(self, planes: range) -> Complex:
        """(moment, species, θ, n, p): density, energy and parallel flux, divided by ρ."""
        with self._before_source():
            return self._diagnostics.fluid_moments(self._h, self._fields, planes)

    def non_adiabatic(self, plane: int) -> Complex:
        """(velocity, mode): H on one plane."""
        with self._before_source():
            h = self.read(Part.plane(plane)).reshape(self.case.grid.n_velocity, -1)
        fields = self.fields[:, plane].reshape(self._n_field, -1)
        return self.model.gyroaverage.non_adiabatic(plane, h, fields)
