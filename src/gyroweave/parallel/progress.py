"""Waiting for transfers, and keeping them moving while the kernels run."""

import math
import os
from collections.abc import Callable
from threading import Event, RLock, Thread
from time import perf_counter, sleep

from mpi4py import MPI

_NAP_SECONDS = 1e-4  # at first; they grow as a wait goes on
_LONGEST_NAP_SECONDS = 2e-3
_BACKGROUND_NAP_SECONDS = 5e-4
_POLLS_PER_NAP = 8  # one poll may move only one fragment of a message
_SPIN_SECONDS = 0.1  # on a core of its own, where napping could only add delay
_SHORT_SPIN_SECONDS = 5e-5
_LOST_CORE_SECONDS = 2e-3
_CROWDED_SECONDS = 1.0

Test = Callable[[], bool]


class Progress:
    """Most MPI libraries move a long message only within a call, so a thread keeps making calls."""

    def __init__(self, crowded: bool) -> None:
        self.lock = RLock()  # for all calls to MPI that can meet the thread's
        self._crowded_until = math.inf if crowded else 0.0
        self._moving: list[Test] = []
        self._wanted = Event()
        self._thread: Thread | None = None
        self._closed = False

    def keep_moving(self, test: Test) -> None:
        """Until it is waited for. The caller must hold the lock for any call to MPI meanwhile."""
        if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
            return
        with self.lock:
            self._moving.append(test)
            self._wanted.set()
        if self._thread is None:
            self._thread = Thread(target=self._poll, name="gyroweave progress", daemon=True)
            self._thread.start()

    def _poll(self) -> None:
        while self._wanted.wait() and not self._closed:
            sleep(_BACKGROUND_NAP_SECONDS)
            with self.lock:
                self._moving = [test for test in self._moving if not _polled(test)]
                if not self._moving and not self._closed:
                    self._wanted.clear()

    def wait(self, test: Test, listen: Callable[[], None], *, idle: bool = False) -> None:
        """`listen` may raise. An `idle` wait may be long, so it soon gives up the core."""
        with self.lock:
            if test in self._moving:
                self._moving.remove(test)
            began = perf_counter()
            spin = _SHORT_SPIN_SECONDS if idle or began < self._crowded_until else _SPIN_SECONDS
            while not _polled(test):
                listen()
                now = perf_counter()
                if now >= began + spin:
                    sleep(min(_NAP_SECONDS * (1 + 10 * (now - began)), _LONGEST_NAP_SECONDS))
                elif now >= self._crowded_until:
                    os.sched_yield()
                    # Then another process has the core. A nap gets it back sooner than a yield.
                    if perf_counter() > now + _LOST_CORE_SECONDS:
                        spin, self._crowded_until = 0, now + _CROWDED_SECONDS

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self._wanted.set()
        if self._thread is not None:
            self._thread.join()


def _polled(test: Test) -> bool:
    return any(test() for _ in range(_POLLS_PER_NAP))
