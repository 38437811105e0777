"""What a case needs of the machine, and what the machine has."""

import os
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from gyroweave.backends import backend_class
from gyroweave.case import Grid
from gyroweave.errors import InputError
from gyroweave.model import Model
from gyroweave.model.collisions.operator import CollisionOperator
from gyroweave.model.threads import MAX_SETUP_THREADS
from gyroweave.solver.adaptive import states_needed

MAX_THREADS = 1024
_UNKNOWNS_PER_THREAD = 4096  # with less, handing out the work costs more than it saves
_PROGRAM_BYTES = 150 << 20  # Python, its libraries, and the pieces that output is made in


def choose_threads(grid: Grid, requested: int | None) -> int:
    """As requested; or else OMP_NUM_THREADS or the cores that we may use, if there is the work."""
    if requested is not None:
        if not 1 <= requested <= MAX_THREADS:
            raise InputError(f"the number of threads must be from 1 to {MAX_THREADS}")
        return requested
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    wanted = int(setting) if setting.isdecimal() else cores
    return max(1, min(wanted, grid.unknowns // _UNKNOWNS_PER_THREAD, MAX_THREADS))


def memory_needed(model: Model, backend: str, threads: int) -> dict[str, int]:
    """An estimate of the peak, in bytes by purpose. Making it allocates nothing large."""
    grid, case, n_field = model.grid, model.case, model.gyroaverage.n_field
    needs = backend_class(backend).memory_needed(model, states_needed(case), threads)
    points = grid.n_modes * grid.n_theta

    collisions = CollisionOperator(model)
    size = grid.n_energy * grid.n_xi
    diagonalised = int(collisions.classical_diffusion.any(axis=(1, 2)).sum())
    coupled_speeds = int(collisions.speed_diffusion.any(axis=(1, 2)).sum())
    matrices = max(3 * diagonalised, coupled_speeds) * size**2 + 2 * grid.n_velocity * grid.n_xi
    per_plane = 8 * (grid.n_modes * (collisions.rank**2 + 2) + matrices)
    needs["collisions"] = grid.n_theta * per_plane

    # The present fields, three past ones, a stage's, its moments, and the solver's coefficients.
    rows = 7 * (n_field + grid.n_species)
    rows += case.integer("EXCH_FLAG") * 6 * n_field * grid.n_species
    needs["fields"] = 16 * points * rows
    if case["H_PRINT_FLAG"] == 1 and grid.n_toroidal == 1:
        needs["workspace"] += grid.state_bytes

    # Set-up holds a few arrays for each plane in hand, and output a plane's projections.
    in_hand = min(threads, MAX_SETUP_THREADS, grid.n_theta)
    setup = in_hand * (grid.state_bytes // grid.n_theta + 2 * per_plane + 8 * 16 * size**2)
    needs["workspace"] += setup + 16 * 40 * grid.n_species * grid.n_modes
    needs["program"] = _PROGRAM_BYTES
    return needs


def memory_available() -> int:
    """Free memory, within the limits of a batch system, a container or `ulimit -v`."""
    process = psutil.Process().memory_info()
    limits = [psutil.virtual_memory().available + process.rss, *control_group_limits()]
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space - process.vms + process.rss)
    return int(min(limits))


def control_group_limits(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> Iterator[int]:
    lines = membership.read_text().splitlines() if membership.exists() else []
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1 or 2
        relative = Path(group.lstrip("/"))
        for level in (relative, *relative.parents):
            try:
                yield int((root / controllers / level / name).read_text())
            except (OSError, ValueError):
                continue  # absent, or "max"


def require_memory(model: Model, backend: str, threads: int) -> None:
    needed, available = sum(memory_needed(model, backend, threads).values()), memory_available()
    if needed > available:
        raise InputError(
            f"{model.case.source}: this case needs {format_bytes(needed)} of memory, and "
            f"{format_bytes(available)} is available; use a larger machine, or lower N_RADIAL, "
            "N_TOROIDAL, N_THETA, N_ENERGY or N_XI"
        )


def peak_memory() -> int:
    """The most resident memory that this process has held."""
    if sys.platform == "linux":
        # getrusage would include the peak of the parent that started us.
        status = Path("/proc/self/status").read_text()
        if "VmHWM:" in status:
            return 1024 * int(status.partition("VmHWM:")[2].split()[0])
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def format_bytes(count: float) -> str:
    for unit in ("kB", "MB", "GB", "TB", "PB"):  # noqa: B007 - the last one is used below
        count /= 1000
        if count < 999.5:
            break
    return f"{count:.3g} {unit}"
