"""Wall-clock time by phase of the work."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter


class Timers:
    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        """Time a block. Blocks must not nest, so that the phases add up to the whole."""
        start = perf_counter()
        yield
        self.seconds[phase] += perf_counter() - start

    def since(self, earlier: dict[str, float]) -> dict[str, float]:
        """The time in each phase that has run since `earlier = dict(timers.seconds)`."""
        spent = {phase: total - earlier.get(phase, 0) for phase, total in self.seconds.items()}
        return {phase: seconds for phase, seconds in spent.items() if seconds > 0}
