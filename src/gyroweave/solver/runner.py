"""A whole run in a folder: start or continue, step, record, checkpoint and report."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np
from threadpoolctl import threadpool_limits

from gyroweave.case import INPUT_FILE, Case
from gyroweave.case.consistency import count_steps
from gyroweave.errors import InputError, RunError
from gyroweave.model import Model
from gyroweave.solver import resources
from gyroweave.solver.frequency import NEGLIGIBLE
from gyroweave.solver.simulation import Simulation
from gyroweave.storage.files import exclusive_use
from gyroweave.storage.folder import Start, discard_results, find_start
from gyroweave.storage.logs import Logs
from gyroweave.storage.restart import Tag, read_restart, write_checkpoint
from gyroweave.storage.series import Record, TimeSeries, plotted_planes
from gyroweave.storage.startup import write_startup_files
from gyroweave.storage.summary import Position, Status, Summary
from gyroweave.version import __version__


class Observer:
    """Is told how a run goes. This one ignores it; override what you need."""

    def preparing(self, case: Case) -> None:
        """The input is valid, and set-up begins."""

    def started(self, simulation: Simulation, steps: int) -> None:
        """Set-up is done, and at most this many steps follow."""

    def stepped(self) -> None:
        pass

    def recorded(self, record: Record) -> None:
        pass


def run(
    folder: str | os.PathLike[str],
    *,
    backend: str = "auto",
    threads: int | None = None,
    fresh: bool = False,
    observer: Observer | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Summary:
    """Run or continue the case in `folder`, and write its results there.

    Raises InputError before anything is changed, and RunError if the run fails. Once
    `should_stop` returns true, the run ends with a checkpoint from which it can be finished.
    """
    folder, observer, began = Path(folder), observer or Observer(), perf_counter()
    if os.path.isfile(folder):  # noqa: PTH113 - unlike Path.is_file, this never raises
        raise InputError(f"{folder}: is a file; give the folder that holds {INPUT_FILE}")
    case = Case.read(folder / INPUT_FILE)
    with exclusive_use(folder), threadpool_limits(1):
        try:
            start = Start(Position()) if fresh else find_start(folder, case)
            series = TimeSeries(folder, Model(case), start.position.records)
            observer.preparing(case)
            simulation = Simulation(case, backend=backend, threads=threads)
            launch = Launch(folder, simulation, series, start, observer)
        except OSError as error:
            raise InputError(_describe(error, folder)) from error
        return launch.execute(fresh, perf_counter() - began, should_stop)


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

        position = start.position
        done = count_steps(position.time - position.launch_start, case["DELTA_T"])
        if not 0 < done < case.steps:
            position, done = replace(position, launch_start=position.time), 0
        self._first_step, self._position = done, position
        self._checkpoint = position if start.continues else None
        self._load_seconds = 0.0
        if start.loads_state:
            began = perf_counter()
            read_restart(folder, case, simulation.write)
            simulation.start_at(position.time, done)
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
            self._observer.started(self._simulation, self._case.steps - self._first_step)
            status = Status.RUNNING
            while status is Status.RUNNING:
                status = self._step(should_stop)
            self._logs.end(status, None)
            return self._report(status)
        except (RunError, OSError) as error:
            message = _describe(error, self._folder) if isinstance(error, OSError) else str(error)
            with suppress(OSError):  # the disk may be what failed
                self._logs.end(Status.FAILED, message)
            with suppress(OSError):
                self._report(Status.FAILED, message)
            raise RunError(message) from error

    def _begin(self) -> None:
        simulation, origin = self._simulation, None
        if self._start.loads_state:
            origin = (
                "Restart data found."
                if self._start.continues
                else "Initializing with restart data."
            )
            self._logs.event("checkpoint read", self._load_seconds)
        self._report(Status.RUNNING)
        write_startup_files(self._folder, simulation.model)
        memory = resources.memory_needed(
            simulation.model, simulation.backend.name, simulation.threads
        )
        self._logs.start(simulation.backend.description, memory, simulation.time, origin)
        self._logs.event("started", self._setup_seconds)
        collisions = self._at_start["collision set-up"]
        self._series.start(
            {"set-up": self._setup_seconds - collisions, "collision set-up": collisions}
        )

    def _step(self, should_stop: Callable[[], bool]) -> Status:
        simulation, case = self._simulation, self._case
        last, stopping = simulation.steps + 1 == case.steps, should_stop()
        simulation.step(check=last or stopping)  # so that no unchecked state is saved
        self._observer.stepped()

        status, interval = Status.RUNNING, case.integer("PRINT_STEP")
        if simulation.steps % interval == 0:
            status = self._record()
        if status is Status.RUNNING and last:
            seeks_mode = case.grid.n_toroidal == 1 and case["FREQ_TOL"] > 0
            status = Status.UNCONVERGED if seeks_mode else Status.FINISHED
        elif status is Status.RUNNING and stopping:
            status = Status.INTERRUPTED
        if (
            status is not Status.RUNNING
            or simulation.steps % (interval * case["RESTART_STEP"]) == 0
        ):
            self._save(complete=status not in (Status.RUNNING, Status.INTERRUPTED))
        return status

    def _record(self) -> Status:
        simulation = self._simulation
        seconds = simulation.timers.since(self._at_last_record)
        self._at_last_record = dict(simulation.timers.seconds)
        with simulation.timers("output"):
            record = make_record(simulation, seconds)
            self._series.append(record)
        self._observer.recorded(record)
        if self._case.grid.n_toroidal == 1:
            if abs(record.frequency[0]) <= NEGLIGIBLE:  # the mode has decayed out of sight
                return Status.STABLE
            if record.frequency_spread[0] < self._case["FREQ_TOL"]:
                return Status.CONVERGED
        return Status.RUNNING

    def _save(self, complete: bool) -> None:
        simulation, began = self._simulation, perf_counter()
        time, records = simulation.time, self._series.records
        with simulation.timers("output"):
            self._series.sync()
            write_checkpoint(self._folder, self._case, simulation.read, Tag(records, time))
        launch_start = time if complete else self._position.launch_start
        self._checkpoint = Position(time, self._total_steps(), records, launch_start)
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
            checkpoint=self._checkpoint,
        )
        if steps and error is None and self._case.grid.n_toroidal == 1:
            # CGYRO's threshold would report a decayed mode as having no frequency.
            negligible = 0.0 if status is Status.STABLE else NEGLIGIBLE
            (frequency,) = simulation.frequency(negligible).value
            summary = replace(summary, omega=float(frequency.real), gamma=float(frequency.imag))
        summary.write(self._folder)
        return summary


def make_record(simulation: Simulation, seconds: dict[str, float]) -> Record:
    case, fluxes, frequency = simulation.case, simulation.fluxes(), simulation.frequency()
    moments = distribution = None
    if case["MOMENT_PRINT_FLAG"] == 1:
        moments = simulation.fluid_moments(plotted_planes(simulation.model))
    if case["H_PRINT_FLAG"] == 1 and case.grid.n_toroidal == 1:
        distribution = np.array([simulation.non_adiabatic(j) for j in range(case.grid.n_theta)])
    return Record(
        time=simulation.time,
        field_error=simulation.field_error(),
        step_error=simulation.history.step_error,
        frequency=frequency.value,
        frequency_spread=frequency.spread,
        fields=simulation.fields,
        flux=fluxes.mean,
        central_flux=fluxes.central,
        flux_harmonics=simulation.flux_harmonics() if case["GFLUX_PRINT_FLAG"] == 1 else None,
        fluid_moments=moments,
        distribution=distribution,
        seconds=seconds,
    )


def _describe(error: OSError, folder: Path) -> str:
    return f"{error.filename or folder}: {error.strerror or error}"
