"""A whole run in a folder. All that can refuse it comes before anything is written."""

import os
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

from threadpoolctl import threadpool_limits

from gyroweave.case import INPUT_FILE, Case
from gyroweave.errors import InputError
from gyroweave.model import Model
from gyroweave.solver.launch import Launch, Observer, require_time_left
from gyroweave.solver.simulation import Simulation
from gyroweave.storage.files import describe_failure, exclusive_use
from gyroweave.storage.folder import Start, find_start
from gyroweave.storage.restart import Position
from gyroweave.storage.series import TimeSeries
from gyroweave.storage.summary import Summary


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
    case = Case.read(folder if os.path.isdir(folder) else folder / INPUT_FILE)  # noqa: PTH112
    with exclusive_use(folder), threadpool_limits(1):
        try:
            start = Start(Position()) if fresh else find_start(folder, case)
            require_time_left(case, start.position)
            series = TimeSeries(folder, Model(case), start.position.records)
            observer.preparing(case)
            simulation = Simulation(case, backend=backend, threads=threads)
            launch = Launch(folder, simulation, series, start, observer)
        except OSError as error:
            raise InputError(describe_failure(error, folder)) from error
        return launch.execute(fresh, perf_counter() - began, should_stop)
