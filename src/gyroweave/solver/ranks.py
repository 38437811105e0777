"""Runs a piece of work on many ranks: rank 0 does it, and the others serve its simulations."""

from __future__ import annotations

import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from threadpoolctl import threadpool_limits

from gyroweave.errors import GyroweaveError, RunError
from gyroweave.parallel.team import Team
from gyroweave.solver.simulation import Simulation

if TYPE_CHECKING:
    from mpi4py import MPI

    from gyroweave.parallel.mpi_team import MpiTeam

Result = TypeVar("Result")

_FINISH = "finish"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


def on_ranks(communicator: MPI.Intracomm | None, work: Callable[[Team], Result]) -> Result:
    """Every rank calls this, and gets what `work` returned or raised on rank 0.

    `work` passes its team to the `Simulation`s that it makes, and uses only the latest of them.
    If one rank fails alone, the others cannot be brought back, so the MPI job is aborted.
    """
    if communicator is None or communicator.size == 1:
        return work(Team())
    from gyroweave.parallel.mpi_team import MpiTeam

    team = MpiTeam(communicator)
    with threadpool_limits(1):
        result, error = _lead(team, work) if team.leads else _serve(team)
    team.close()
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]


def _describe(error: BaseException) -> str:
    if isinstance(error, GyroweaveError):
        return str(error)
    if isinstance(error, MemoryError):
        return "the memory ran out"
    frames = "".join(traceback.format_tb(error.__traceback__)[-6:])
    return f"{error!r}\n{frames}".rstrip()


def _lead(team: MpiTeam, work: Callable[[Team], Any]) -> tuple[Any, BaseException | None]:
    result, error = None, None
    try:
        result = work(team)
    except BaseException as problem:
        error = problem
    if team.failure is None:
        shared = error
        if error is not None and not isinstance(error, GyroweaveError):
            shared = RunError(_describe(error))
        # A late failure, or a result that cannot be sent, is kept by the team.
        with suppress(Exception), team.announced(_FINISH, result, shared):
            pass
    if team.failure is not None:
        told = isinstance(team.failure, GyroweaveError)  # as another rank's report is
        origin = "" if told else f"rank 0 on {team.hosts[0]}: "
        team.abort(origin + _describe(team.failure), RunError.exit_status)
    return result, error


def _serve(team: MpiTeam) -> tuple[Any, BaseException | None]:
    simulation = None
    with _passing_on_signals(team):
        while True:
            try:
                name, arguments, keywords = team.next_command()
                if name == _FINISH:
                    return arguments  # type: ignore[return-value]
                if name == "__init__":
                    simulation = None  # so that there are never two states
                    simulation = Simulation(*arguments, **keywords, team=team)  # type: ignore[arg-type]
                else:
                    getattr(simulation, name)(*arguments, **keywords)
            except BaseException as error:
                if not team.is_agreed(error):
                    team.fail(_describe(error))


@contextmanager
def _passing_on_signals(team: MpiTeam) -> Iterator[None]:
    """A warning of preemption may reach one node alone, and only the leader can act on it."""
    with ExitStack() as handlers:
        for number in (
            _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
        ):
            if signal.getsignal(number) != signal.SIG_IGN:
                previous = signal.signal(number, lambda *_: team.ask_to_stop())
                handlers.callback(signal.signal, number, previous)
        yield


def job_communicator(name: str) -> MPI.Intracomm:
    """The ranks of this MPI job that were given the same name, such as a folder's."""
    from gyroweave.fabric import mpi

    os.environ.update(OMPI_MCA_mpi_yield_when_idle="0")  # our waits give up the core by themselves
    mpi.load("serialized")  # for the thread that keeps transfers moving
    world = mpi.world()
    return world.Split(world.allgather(name).index(name))  # type: ignore[return-value]
