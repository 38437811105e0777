"""The loop of a run: step, record, checkpoint and report."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from gyroweave.case import Case
from gyroweave.case.consistency import count_steps
from gyroweave.case.syntax import Remark
from gyroweave.errors import InputError, RunError
from gyroweave.solver import resources
from gyroweave.solver.frequency import NEGLIGIBLE
from gyroweave.solver.records import make_record
from gyroweave.solver.simulation import Simulation
from gyroweave.storage.files import describe_failure
from gyroweave.storage.folder import Start, discard_results, record_keys
from gyroweave.storage.logs import Logs
from gyroweave.storage.restart import Position, read_restart, write_checkpoint, write_tag
from gyroweave.storage.series import Record, TimeSeries
from gyroweave.storage.startup import write_startup_files
from gyroweave.storage.summary import Status, Summary
from gyroweave.version import __version__


class Observer:
    """Is told how a run goes. This one ignores it; override what you need."""

    def preparing(self, case: Case) -> None:
        """The input is valid, and set-up begins."""

    def started(self, simulation: Simulation, steps: int) -> None:
        """Set-up is done, and at most this many steps follow."""

    def noted(self, message: str) -> None:
        """Something that the user should know."""

    def stepped(self) -> None:
        pass

    def recorded(self, record: Record) -> None:
        pass


def _steps_done(case: Case, position: Position) -> int:
    return count_steps(position.time - position.launch_start, case["DELTA_T"])


def require_time_left(case: Case, position: Position) -> None:
    if _steps_done(case, position) >= case.steps:
        problem = (
            f"has been used up: the unfinished launch began at t={position.launch_start:g} and "
            f"stands at t={position.time:g}; raise it to go on"
        )
        raise InputError(case.locate(Remark(problem, key="MAX_TIME")))


class Launch:
    """One stretch of MAX_TIME, or what is left of an interrupted one."""

    def __init__(
        self,
        folder: Path,
        simulation: Simulation,
        series: TimeSeries,
        start: Start,
        observer: Observer,
    ) -> None:
        self._folder, self._simulation, self._series = folder, simulation, series
        self._start, self._observer = start, observer
        self._case = case = simulation.case
        self._logs = Logs(folder, simulation.model)

        self._position = position = start.position
        # The simulation counts from the last record, so that the records stay evenly spaced.
        since_record = count_steps(position.time - position.record_time, case["DELTA_T"])
        self._first_step = since_record % case.integer("PRINT_STEP")
        self._last_step = self._first_step + case.steps - _steps_done(case, position)
        self._record_time = position.record_time
        self._checkpoint_time = position.time if start.continues else None
        self._load_seconds = 0.0
        if start.loads_state:
            began = perf_counter()
            read_restart(folder, case, simulation.write)
            simulation.start_at(position.time, self._first_step)
            self._load_seconds = perf_counter() - began
        self._setup_seconds = 0.0
        self._at_start = self._at_last_record = dict(simulation.timers.seconds)

    def execute(
        self, fresh: bool, setup_seconds: float, should_stop: Callable[[], bool]
    ) -> Summary:
        self._setup_seconds = setup_seconds
        try:
            if fresh:
                discard_results(self._folder)
            self._begin()
            self._observer.started(self._simulation, self._last_step - self._first_step)
            status = Status.RUNNING
            while status is Status.RUNNING:
                status = self._step(should_stop)
            self._logs.end(status, None)
            return self._report(status)
        except (RunError, OSError) as error:
            message = describe_failure(error, self._folder)
            with suppress(OSError):  # the disk may be what failed
                self._logs.end(Status.FAILED, message)
            with suppress(OSError):
                self._report(Status.FAILED, message)
            raise RunError(message) from error

    def _begin(self) -> None:
        simulation = self._simulation
        if self._start.loads_state:
            self._logs.event("checkpoint read", self._load_seconds)
        self._report(Status.RUNNING)
        write_startup_files(self._folder, simulation.model)
        memory = resources.memory_needed(
            simulation.model, simulation.backend.name, simulation.threads
        )
        self._logs.start(
            simulation.backend.description, memory, simulation.time, self._start.origin
        )
        self._logs.event("started", self._setup_seconds)
        if self._start.continues:
            write_tag(self._folder, self._case, self._position)  # a kill may have left it behind
        if surplus := self._series.surplus_records():
            self._note(
                f"{surplus} records after t={simulation.time:g} have no checkpoint, "
                "and are computed again"
            )
        collisions = self._at_start["collision set-up"]
        self._series.start(
            {"set-up": self._setup_seconds - collisions, "collision set-up": collisions}
        )

    def _note(self, message: str) -> None:
        self._logs.note(message)
        self._observer.noted(message)

    def _step(self, should_stop: Callable[[], bool]) -> Status:
        simulation, case = self._simulation, self._case
        last, stopping = simulation.steps + 1 == self._last_step, should_stop()
        simulation.step(check=last or stopping)
        self._observer.stepped()
        while simulation.history.rescalings:
            exponents = simulation.history.rescalings.pop()
            powers = ", ".join(f"n={n} by 2^{exponent}" for n, exponent in exponents.items())
            self._note(f"at t={simulation.time:g} the solution was divided: {powers}")

        interval = case.integer("PRINT_STEP")
        status = self._record() if simulation.steps % interval == 0 else Status.RUNNING
        if status is Status.RUNNING and last:
            seeks_mode = case.grid.n_toroidal == 1 and case["FREQ_TOL"] > 0
            status = Status.UNCONVERGED if seeks_mode else Status.FINISHED
        checkpoint_due = simulation.steps % (interval * case["RESTART_STEP"]) == 0
        # The first steps may exceed the error limit, but such a state is never saved.
        if status is not Status.RUNNING:
            simulation.require_accuracy()
            self._save(launch_start=simulation.time)
        elif simulation.accurate and (stopping or checkpoint_due):
            self._save(self._position.launch_start)
            status = Status.INTERRUPTED if stopping else status
        return status

    def _record(self) -> Status:
        simulation = self._simulation
        seconds = simulation.timers.since(self._at_last_record)
        self._at_last_record = dict(simulation.timers.seconds)
        with simulation.timers("output"):
            record = make_record(simulation, seconds)
            self._series.append(record)
        self._record_time = record.time
        self._observer.recorded(record)
        if self._case.grid.n_toroidal == 1:
            out_of_sight = abs(record.frequency[0]) <= NEGLIGIBLE
            if out_of_sight and simulation.frequency(negligible=0).value[0].imag <= 0:
                return Status.STABLE
            if record.frequency_spread[0] < self._case["FREQ_TOL"]:
                return Status.CONVERGED
        return Status.RUNNING

    def _save(self, launch_start: float) -> None:
        simulation, began = self._simulation, perf_counter()
        position = Position(
            time=simulation.time,
            steps=self._total_steps(),
            records=self._series.records,
            record_time=self._record_time,
            launch_start=launch_start,
            record_keys=record_keys(self._case),
        )
        with simulation.timers("output"):
            self._series.sync()
            write_checkpoint(self._folder, self._case, simulation.read, position)
        self._checkpoint_time = position.time
        self._report(Status.RUNNING)
        self._logs.event("checkpoint written", perf_counter() - began)

    def _total_steps(self) -> int:
        return self._position.steps + self._simulation.steps - self._first_step

    def _report(self, status: Status, error: str | None = None) -> Summary:
        simulation = self._simulation
        steps = simulation.steps - self._first_step
        phases = simulation.timers.since(self._at_start)
        summary = Summary(
            status=status,
            time=simulation.time,
            steps=self._total_steps(),
            records=self._series.records,
            version=__version__,
            backend=simulation.backend.name,
            threads=simulation.threads,
            error=error,
            setup_seconds=self._setup_seconds,
            seconds_per_step=sum(phases.values()) / steps if steps else None,
            peak_memory_bytes=resources.peak_memory(),
            phases=phases,
            checkpoint_time=self._checkpoint_time,
        )
        if steps and error is None and self._case.grid.n_toroidal == 1:
            # CGYRO's threshold would report a decayed mode as having no frequency.
            negligible = 0.0 if status is Status.STABLE else NEGLIGIBLE
            (frequency,) = simulation.frequency(negligible).value
            summary = replace(summary, omega=float(frequency.real), gamma=float(frequency.imag))
        summary.write(self._folder)
        return summary
