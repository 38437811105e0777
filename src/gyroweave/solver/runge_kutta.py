"""The explicit step."""

from collections.abc import Callable
from typing import Generic

import numpy as np

from gyroweave.backends import Part
from gyroweave.backends.protocol import Backend, State
from gyroweave.model.arrays import Complex

_STABILITY_RADIUS = 2.6  # of the half-disc inside the method's region of stability
_FAINT = 1e-40  # an amplitude at which the nonlinear term is nothing


class RungeKutta4(Generic[State]):
    """The classical method, written in stage values so that four arrays suffice."""

    STATES = 4

    def __init__(self, backend: Backend[State]) -> None:
        self._backend = backend
        self._spare = [backend.new_state() for _ in range(self.STATES - 1)]

    def step(
        self, h: State, fields: Complex, time_step: float, solve: Callable[[State], Complex]
    ) -> State:
        """The state one step later. The array of `h` is kept for reuse."""
        stage = self._backend.stage
        h2, h3, h4 = self._spare
        stage(h2, [(1, h)], time_step / 2, h, fields)
        stage(h3, [(1, h)], time_step / 2, h2, solve(h2))
        stage(h4, [(1, h)], time_step, h3, solve(h3))
        terms = [(-1 / 3, h), (1 / 3, h2), (2 / 3, h3), (1 / 3, h4)]
        stage(h2, terms, time_step / 6, h4, solve(h4))
        self._spare[0] = h
        return h2

    def error_norm(self, result: State) -> float:
        """‖Δt (2k₃ − k₁ − k₄)/6‖ of the last step, while its result is still unchanged."""
        h, h3, h4 = self._spare
        return self._backend.norm([(-1 / 3, h), (2 / 3, h3), (2 / 3, h4), (-1, result)])

    def stability_limit(self, solve: Callable[[State], Complex]) -> float:
        """The longest stable step for the linear terms, by power iteration in the spare arrays."""
        backend, (x, y, _) = self._backend, self._spare
        block, random = backend.block, np.random.default_rng(0)
        for slot in range(len(block.stored_planes)):
            noise = random.standard_normal((block.velocities.size, *block.model.modes.shape))
            backend.write(x, Part.plane(slot), _FAINT * noise.astype(complex))
        start = size = backend.norm([(1, x)])
        rates = []
        for _ in range(24):
            backend.stage(y, [], start / size, x, solve(x))
            x, y = y, x
            size = backend.norm([(1, x)]) or start
            rates.append(size / start)
        # Waves come in pairs ±ω, so single ratios swing about their geometric mean.
        return _STABILITY_RADIUS / float(np.exp(np.log(rates[-12:]).mean()))
