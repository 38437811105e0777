"""The operators that touch the state, in several implementations behind one protocol."""

from typing import Any

from gyroweave.backends.block import Block, Part
from gyroweave.backends.cpu import CpuBackend
from gyroweave.backends.cuda import CudaBackend
from gyroweave.backends.numpy import NumpyBackend
from gyroweave.backends.protocol import Backend
from gyroweave.errors import InputError

__all__ = ["BACKENDS", "Backend", "Block", "Part", "backend_class"]

BACKENDS: dict[str, type[Backend[Any]]] = {
    "cpu": CpuBackend,
    "cuda": CudaBackend,
    "numpy": NumpyBackend,
}


def backend_class(name: str) -> type[Backend[Any]]:
    """The backend of that name; "auto" is never cuda, which is untested on real GPUs."""
    if name == "auto":
        return CpuBackend
    if name not in BACKENDS:
        raise InputError(f"there is no backend {name!r}; choose from auto, {', '.join(BACKENDS)}")
    return BACKENDS[name]
