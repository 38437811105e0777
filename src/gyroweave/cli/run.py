"""`gyroweave run`."""

import signal
from contextlib import ExitStack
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
    from gyroweave.cli.progress import Progress, describe_outcome, screen_may_vanish
    from gyroweave.solver import runner
    from gyroweave.storage.summary import Status

    with StopRequests() as stop, Progress(quiet=as_json, on_start=stop.listen) as progress:
        summary = runner.run(
            folder,
            backend=backend,
            threads=threads,
            fresh=fresh,
            observer=progress,
            should_stop=lambda: stop.requested,
        )
    with screen_may_vanish():
        say(summary.to_json() if as_json else describe_outcome(summary, folder, fresh))
    if summary.status is Status.INTERRUPTED:
        raise typer.Exit(STOPPED_EARLY)


class StopRequests(ExitStack):
    """Turns Ctrl-C, SIGTERM and a hang-up into a request for a checkpoint."""

    requested = False

    def listen(self) -> None:
        """Before this they end the process, since set-up has nothing to save."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                self.callback(signal.signal, number, signal.signal(number, self._handle))

    def _handle(self, number: int, _frame: object) -> None:
        if self.requested and number == signal.SIGINT:
            raise KeyboardInterrupt  # the second Ctrl-C does not wait
        self.requested = True
