"""The vectorised, threaded backend: a thin layer over the C++ kernels in native/."""

from gyroweave.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
