"""A gyrokinetic turbulence solver that reads CGYRO's input and writes CGYRO's output."""

from importlib import import_module
from typing import TYPE_CHECKING

from gyroweave.errors import GyroweaveError, InputError, RunError
from gyroweave.version import __version__

if TYPE_CHECKING:
    from gyroweave.case import Case
    from gyroweave.solver.ranks import on_ranks
    from gyroweave.solver.runner import run
    from gyroweave.solver.simulation import Simulation

__all__ = [
    "Case",
    "GyroweaveError",
    "InputError",
    "RunError",
    "Simulation",
    "__version__",
    "on_ranks",
    "run",
]

# Loaded on first use, so that `gyroweave --help` does not wait for NumPy and SciPy.
_MODULE_OF = {
    "Case": "gyroweave.case",
    "Simulation": "gyroweave.solver.simulation",
    "on_ranks": "gyroweave.solver.ranks",
    "run": "gyroweave.solver.runner",
}


def __getattr__(name: str) -> object:
    if name in _MODULE_OF:
        return getattr(import_module(_MODULE_OF[name]), name)
    raise AttributeError(f"module 'gyroweave' has no attribute {name!r}")
