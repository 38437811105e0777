"""`cgyro -e`: from its ranks and threads to `gyroweave run`."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from gyroweave.cli.cgyro_flags import Flags
from gyroweave.cli.console import notice
from gyroweave.errors import InputError
from gyroweave.fabric import mpi
from gyroweave.storage.upkeep import log_verdict


@contextmanager
def refusals_logged(folder: Path) -> Iterator[None]:
    """`gyroweave run` changes nothing when it refuses, but CGYRO's tools look for an ERROR line."""
    try:
        yield
    except InputError as error:
        if mpi.launched_rank() == 0:
            log_verdict(folder, str(error))
        raise


def launch(folder: Path, flags: Flags) -> int:
    """Run the case, and return the exit status."""
    threads = flags.threads
    with refusals_logged(folder):
        if flags.ranks > 1 and not mpi.one_of_several():
            if find_spec("mpi4py"):
                return _start_ranks(folder, flags)
            threads *= flags.ranks
            notice(f"mpi4py is not installed, so the run has one rank with {threads} threads")
        if mpi.launched_rank() == 0:
            log_verdict(folder, None)  # or a tool that polls would take an old EXIT for ours
        return _run(["--threads", str(threads), *flags.run_options, "--", str(folder)])


def _start_ranks(folder: Path, flags: Flags) -> int:
    """Become the launcher of this same command, whose ranks then find themselves launched."""
    command = [sys.executable, "-P", "-m", "gyroweave", "cgyro", "-e", str(folder.absolute())]
    command += ["-nomp", str(flags.threads), *flags.run_options]
    environment = dict(os.environ)
    if environment.get("SLURM_JOB_NUM_NODES", "1") != "1" and (srun := shutil.which("srun")):
        command = [srun, f"--ntasks={flags.ranks}", f"--cpus-per-task={flags.threads}", *command]
    else:
        command, environment = mpi.local_launch(flags.ranks, command)
    os.execve(command[0], command, environment)


def _run(arguments: list[str]) -> int:
    from gyroweave.cli import app

    try:
        app(["run", *arguments], prog_name="gyroweave")
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else 0
    return 0
