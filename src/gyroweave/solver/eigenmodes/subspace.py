"""A growing space of states, and the best approximations to eigenmodes that it holds."""

from dataclasses import dataclass

import numpy as np

from gyroweave.model.arrays import Complex
from gyroweave.solver.eigenmodes.step import Step

_NOTHING_NEW = 1e-11  # the share of a state that lies outside the space, if it is only rounding
_FASTEST = 1.0  # |rate| Δt of a mode that the step could still be said to follow


@dataclass(frozen=True)
class RitzPair:
    rate: complex  # the mode varies as exp(rate · t)
    coordinates: Complex


class Subspace:
    """An orthonormal basis V, its image GV under G = (M − 1)/Δt, and G projected on it."""

    def __init__(self, step: Step, capacity: int) -> None:
        self._step, self.size = step, 0
        unknowns = step.model.grid.unknowns
        self.capacity = min(capacity, unknowns)
        self._basis = np.empty((self.capacity, unknowns), dtype=complex)
        self._image = np.empty_like(self._basis)
        self._projection = np.zeros((self.capacity, self.capacity), dtype=complex)

    def add(self, h: Complex) -> bool:
        """Take in the part of h that is new, at the cost of one step. False if there is none."""
        step, k = self._step, self.size
        if k == self.capacity:
            return False
        dual = step.dual(h)
        first = length = abs(np.vdot(dual, h)) ** 0.5
        for _ in range(3):
            h = h - self._overlaps(dual) @ self._basis[:k]
            dual, before = step.dual(h), length
            length = abs(np.vdot(dual, h)) ** 0.5
            if length > before / 10:  # little has cancelled, so little rounding is left
                break
        if not length > _NOTHING_NEW * first:
            return False
        self._basis[k] = h / length
        self._image[k] = (step(self._basis[k]) - self._basis[k]) / step.time_step
        self.size += 1
        self._projection[: k + 1, k] = self._overlaps(step.dual(self._image[k]))
        self._projection[k, :k] = self._image[:k] @ (dual.conj() / length)
        return True

    def _overlaps(self, dual: Complex) -> Complex:
        return np.conj(self._basis[: self.size] @ dual.conj())

    def ritz_pairs(self) -> list[RitzPair]:
        """The fastest growing first, and last of all those that are too fast for the step."""
        values, vectors = np.linalg.eig(self._projection[: self.size, : self.size])
        time_step = self._step.time_step
        with np.errstate(divide="ignore"):
            rates = np.log(1 + time_step * values) / time_step
        order = np.lexsort((-rates.real, np.abs(rates) * time_step > _FASTEST))
        return [RitzPair(complex(rates[i]), vectors[:, i]) for i in order]

    def state(self, pair: RitzPair) -> Complex:
        """Of norm 1."""
        return pair.coordinates @ self._basis[: self.size]

    def residual(self, pair: RitzPair) -> Complex:
        """(Mh − exp(rate · Δt) h)/Δt."""
        value = np.expm1(pair.rate * self._step.time_step) / self._step.time_step
        return np.asarray(pair.coordinates @ self._image[: self.size] - value * self.state(pair))

    def newest_residual(self, rate: complex) -> Complex:
        """(G − rate) times the state that was added last."""
        return np.asarray(self._image[self.size - 1] - rate * self._basis[self.size - 1])

    def clear(self) -> None:
        self.size = 0

    def shrink(self, keep: list[RitzPair]) -> None:
        """Keep only the span of these pairs. It costs no step."""
        k, rotation = self.size, np.linalg.qr(np.transpose([p.coordinates for p in keep]))[0]
        self.size = n = len(keep)
        for vectors in (self._basis, self._image):
            vectors[:n] = rotation.T @ vectors[:k]
        self._projection[:n, :n] = rotation.conj().T @ self._projection[:k, :k] @ rotation
