"""`gyroweave run`."""

import re
import signal
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

import typer

from gyroweave.cli.console import say
from gyroweave.cli.options import (
    AsJson,
    BackendName,
    Folder,
    LayoutRequest,
    Precision,
    Ranks,
    Threads,
)
from gyroweave.errors import InputError

if TYPE_CHECKING:
    from gyroweave.parallel.team import Team
    from gyroweave.storage.summary import Summary

STOPPED_EARLY = 75

Until = Annotated[
    float | None,
    typer.Option("--until", metavar="T", help="End at this time, in place of adding MAX_TIME."),
]
Walltime = Annotated[
    str | None,
    typer.Option(
        "--walltime",
        metavar="H:MM:SS",
        help="Stop with a checkpoint and status 75 before this much time has passed.",
    ),
]
WarmStart = Annotated[
    Path | None,
    typer.Option(
        "--warm-start",
        metavar="OTHER_DIR",
        help="Begin at t = 0 from the state of another run, which may have another grid.",
    ),
]
TargetError = Annotated[
    float | None,
    typer.Option(
        "--target-error",
        metavar="FRACTION",
        help="End a nonlinear run once the error of its mean energy flux is this, such as 0.05.",
    ),
]


def run(
    folder: Folder = Path(),
    backend: BackendName = "auto",
    threads: Threads = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Discard the folder's results and start from t = 0.")
    ] = False,
    as_json: AsJson = False,
    until: Until = None,
    walltime: Walltime = None,
    warm_start: WarmStart = None,
    target_error: TargetError = None,
    ranks: Ranks = None,
    layout: LayoutRequest = "auto",
    precision: Precision = "double",
) -> None:
    """Run a case, or continue it from its checkpoint. Results go beside the input."""
    began = time.monotonic()  # loading the libraries can take a minute on a cluster
    allowed = None if walltime is None else parse_walltime(walltime)

    def work(team: "Team") -> "Summary":
        from gyroweave.cli.progress import Progress
        from gyroweave.solver import runner

        with Progress(quiet=as_json, on_start=stop.listen) as progress:
            return runner.run(
                folder,
                backend=backend,
                threads=threads,
                fresh=fresh,
                observer=progress,
                should_stop=lambda: stop.requested,
                until=until,
                walltime=None if allowed is None else allowed - (time.monotonic() - began),
                warm_start=warm_start,
                target_error=target_error,
                precision=precision,
                layout=layout,
                team=team,
            )

    with StopRequests() as stop:
        from gyroweave.cli.ranks import on_job_ranks

        summary = on_job_ranks(folder, ranks, work)

    from gyroweave.cli.progress import describe_outcome, screen_may_vanish
    from gyroweave.storage.summary import Status

    with screen_may_vanish():
        say(summary.to_json() if as_json else describe_outcome(summary, folder, fresh, until))
    if summary.status is Status.INTERRUPTED:
        raise typer.Exit(STOPPED_EARLY)


def parse_walltime(text: str) -> int:
    """Shorter forms are refused, since batch systems disagree on what 1:30 means."""
    match = re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,6}):([0-5]?\d):([0-5]?\d)", text.strip())
    days, hours, minutes, seconds = map(int, match.groups("0")) if match else (0, 0, 0, 0)
    if total := ((days * 24 + hours) * 60 + minutes) * 60 + seconds:
        return total
    raise InputError(
        f"--walltime must be H:MM:SS or D-H:MM:SS, such as 1:30:00, and above zero, not {text!r}"
    )


class StopRequests(ExitStack):
    """Turns Ctrl-C, SIGTERM, SIGUSR1 and a hang-up into a request for a checkpoint."""

    requested = False

    def __enter__(self) -> Self:
        """SIGUSR1 is a batch system's early warning, so it may wait for the set-up to end."""
        self._catch(signal.SIGUSR1)
        return self

    def _catch(self, number: signal.Signals) -> None:
        self.callback(signal.signal, number, signal.signal(number, self._handle))

    def listen(self) -> None:
        """Before this the others end the process, since set-up has nothing to save."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                self._catch(number)

    def _handle(self, number: int, _frame: object) -> None:
        if self.requested and number == signal.SIGINT:
            raise KeyboardInterrupt  # the second Ctrl-C does not wait
        self.requested = True
