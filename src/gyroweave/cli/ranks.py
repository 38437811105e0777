"""Puts a command on the ranks that it was given, or starts them."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypeVar

import typer

from gyroweave.cli.console import TERMINAL, on_terminal, reserve_stdout
from gyroweave.errors import GyroweaveError, InputError
from gyroweave.fabric import mpi

if TYPE_CHECKING:
    from gyroweave.parallel.team import Team

Result = TypeVar("Result")

MAX_LOCAL_RANKS = 4096
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
_PR_SET_PDEATHSIG = 1


def on_job_ranks(
    folder: Path,
    ranks: int | None,
    work: Callable[[Team], Result],
    arguments: Sequence[str] | None = None,
) -> Result:
    """What `work` returns on rank 0. On other ranks, and after starting ranks, the command ends.

    New ranks run gyroweave with `arguments`, which by default are this process's own.
    """
    if ranks is not None and not 1 <= ranks <= MAX_LOCAL_RANKS:
        refuse_once(f"--ranks must be from 1 to {MAX_LOCAL_RANKS}")
    in_job = mpi.one_of_several()
    if ranks is not None and ranks > 1 and not in_job:
        _start_ranks(ranks, sys.argv[1:] if arguments is None else arguments)

    from gyroweave.solver.ranks import job_communicator, on_ranks

    if ranks == 1 or not in_job:
        return on_ranks(None, work)
    reserve_stdout()
    try:
        communicator = job_communicator(os.path.abspath(folder))  # noqa: PTH100
    except InputError as error:
        refuse_once(f"{error}\nTo let each process run a case by itself, add --ranks 1")
    try:
        if ranks not in (None, communicator.size):
            raise InputError(f"--ranks {ranks} does not match the job's {communicator.size} ranks")
        result = on_ranks(communicator, work)
    except GyroweaveError:
        if communicator.rank == 0:
            raise
    if communicator.rank > 0:
        raise typer.Exit
    return result


def refuse_once(problem: str) -> NoReturn:
    """Before MPI has started. Other ranks end with 0, or the launcher might silence rank 0."""
    raise typer.Exit if mpi.launched_rank() > 0 else InputError(problem)


def _start_ranks(count: int, arguments: Sequence[str]) -> NoReturn:
    command, variables = mpi.local_launch(
        count, [sys.executable, "-P", "-m", "gyroweave", *arguments]
    )
    variables.setdefault("OMPI_MCA_orte_execute_quiet", "1")
    variables[TERMINAL] = str(int(on_terminal()))
    # In a session of its own, since a launcher answers Ctrl-C by killing its ranks.
    launcher = subprocess.Popen(
        command,
        env=variables,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=_end_with_parent,
    )
    received: list[int] = []

    def pass_on(number: int, _frame: object) -> None:
        """As SIGUSR1, which every launcher forwards. The second Ctrl-C does not wait."""
        impatient = bool(received) and number == signal.SIGINT
        received.append(number)
        launcher.send_signal(signal.SIGTERM if impatient else signal.SIGUSR1)

    for number in _STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, pass_on)
    status = launcher.wait()
    raise typer.Exit(status if status in (0, 2, 75) else 1)


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
