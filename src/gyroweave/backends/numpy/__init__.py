"""The short and obvious backend: the twin that every fast kernel is tested against."""

from gyroweave.backends.numpy.backend import NumpyBackend

__all__ = ["NumpyBackend"]
