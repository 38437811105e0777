"""`gyroweave run`."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from gyroweave.cli.console import say
from gyroweave.cli.options import AsJson, BackendName, Folder, Threads

STOPPED_EARLY = 75


def run(
    folder: Folder = Path(),
    backend: BackendName = "auto",
    threads: Threads = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Discard the folder's results and start from t = 0.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run a case, or continue it from its checkpoint. Results go beside the input."""
    from gyroweave.cli.progress import Progress, describe_outcome
    from gyroweave.solver import runner
    from gyroweave.storage.summary import Status

    with _stop_requests() as should_stop, Progress(quiet=as_json) as progress:
        summary = runner.run(
            folder,
            backend=backend,
            threads=threads,
            fresh=fresh,
            observer=progress,
            should_stop=should_stop,
        )
    say(summary.to_json() if as_json else describe_outcome(summary, folder))
    if summary.status is Status.INTERRUPTED:
        raise typer.Exit(STOPPED_EARLY)


@contextmanager
def _stop_requests() -> Iterator[Callable[[], bool]]:
    """Ctrl-C and SIGTERM ask for a checkpoint. A second Ctrl-C does not wait for it."""
    received: list[int] = []

    def handle(number: int, _frame: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
