"""A step as one CUDA graph, for cases whose kernels are over sooner than Python can start them."""

from collections.abc import Callable
from typing import Any, TypeAlias

from gyroweave.backends.cuda.device import Device, DeviceArray
from gyroweave.backends.cuda.timers import DeviceTimers

Work: TypeAlias = Callable[[DeviceArray], DeviceArray]

PHASE = "whole step"  # a graph is timed as one piece


class Replay:
    """Runs the work plainly the first time, records it the second, and replays it from then on."""

    def __init__(self, device: Device, timers: DeviceTimers, work: Work) -> None:
        self._cupy, self._timers, self._work = device.cupy, timers, work
        self._warm = False
        self._graph: Any = None

    def __call__(self, fields: DeviceArray) -> DeviceArray:
        if not self._warm:  # compiling and setting up cannot be recorded
            self._warm = True
            return self._work(fields)
        if self._graph is None:
            self._record(fields)
        with self._timers(PHASE):
            self._cupy.copyto(self._fields, fields)
            self._graph.launch()
            return self._result.copy()

    def _record(self, fields: DeviceArray) -> None:
        cuda = self._cupy.cuda
        self._fields = fields.copy()
        # The graph keeps the addresses of the work's temporaries, so nobody else may get those.
        self._pool = cuda.MemoryPool()
        self._stream = stream = cuda.Stream(non_blocking=True)
        with self._timers.paused(), cuda.using_allocator(self._pool.malloc), stream:
            stream.begin_capture()
            try:
                self._result = self._work(self._fields)
            finally:
                graph = stream.end_capture()
        self._graph = graph
