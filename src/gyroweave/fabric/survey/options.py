"""How a survey measures."""

import math
from dataclasses import dataclass

from gyroweave.errors import InputError
from gyroweave.fabric.survey.transfers import MESSAGE_BYTES

TESTS = ("bandwidth", "allreduce")


@dataclass(frozen=True)
class Method:
    test: str = "bandwidth"
    size: int | None = None  # of one transfer; by default it is chosen from the rate
    repeats: int = 4
    seconds: float = 10.0  # the time limit of one step

    def __post_init__(self) -> None:
        if self.test not in TESTS:
            raise InputError(f"the test is {' or '.join(TESTS)}, not {self.test!r}")
        if self.size is not None:
            unit = MESSAGE_BYTES if self.size > MESSAGE_BYTES else 4
            if not 1024 <= self.size <= 1 << 32 or self.size % unit:
                raise InputError(
                    "the size must lie between 1K and 4G, and be a multiple of 4 bytes, "
                    f"or of 4M beyond 4M; {self.size} is not"
                )
        if not 1 <= self.repeats <= 200:
            raise InputError(f"the repeats must lie between 1 and 200, not {self.repeats}")
        if not (math.isfinite(self.seconds) and 1 <= self.seconds <= 3600):
            raise InputError(f"the time limit must lie between 1 and 3600 s, not {self.seconds}")
