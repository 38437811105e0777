"""The step on one plane without its matrix: resolvents, and the Woodbury identity for the rest."""

from collections.abc import Iterator

import numpy as np

from gyroweave.model.arrays import Complex, Index, Real
from gyroweave.model.collisions.operator import PlaneOperator
from gyroweave.model.collisions.resolvent import Resolvent

_CHUNK_ELEMENTS = 1 << 14  # modes times velocities, so that temporaries stay in cache


class FactoredPropagator:
    def __init__(self, operator: PlaneOperator, resolvents: list[Resolvent]) -> None:
        self.operator = operator
        self.resolvents = resolvents
        rank = operator.shape.size
        # Z, which gives the amplitudes ζ from the moments η: (mode, amplitude, amplitude).
        self.closure: Real = np.empty((operator.s.size, rank, rank))
        if rank:
            for modes in self._chunks():
                self.closure[modes] = self._closure(modes)

    def increment(self, big_h: Complex) -> Complex:
        """h⁺ − h from H, both of shape (velocity, mode)."""
        change = np.empty_like(big_h)
        for modes in self._chunks():
            parts = np.stack([big_h.real[:, modes].T, big_h.imag[:, modes].T], axis=1)
            real, imaginary = self._step(modes, parts)[0].swapaxes(0, 1)
            change[:, modes] = (real + 1j * imaginary).T
        return change * self.operator.active

    def residual(self) -> float:
        """How far a step on random data misses its equations, at the extremes of k⊥."""
        operator = self.operator
        active = np.flatnonzero(operator.active)
        modes = active[[operator.s[active].argmin(), operator.s[active].argmax()]]
        big_h = np.random.default_rng(0).standard_normal((2, 1, operator.model.grid.n_velocity))
        change, half_step, amplitudes = self._step(modes, big_h)
        u, v = operator.dense_low_rank(modes)
        gain, stiffness = operator.gain[modes, None], operator.stiffness[modes, None]
        restoring = np.arange(operator.shape.size) < operator.n_restoring

        def rate(x: Real) -> Real:
            scattered = [
                species.apply(operator.s[modes], part)
                for species, part in zip(operator.species, self._by_species(x), strict=True)
            ]
            return np.concatenate(scattered, -1) + (x @ v.swapaxes(1, 2) * gain * restoring) @ u

        # Each is measured against the size of its terms, which may cancel almost entirely.
        size = np.abs(rate(big_h)).max() + np.abs(big_h).max() + np.abs(half_step).max()
        kinetic = np.abs(change - 2 * rate(big_h + half_step)).max() / size
        imbalance = stiffness * amplitudes - gain * (half_step @ v.swapaxes(1, 2))
        terms = (np.abs(big_h) + np.abs(half_step)) @ np.abs(v).swapaxes(1, 2)
        fields = np.abs(imbalance / terms)[..., ~restoring].max(initial=0)
        return float(np.max([kinetic, fields]))

    def _step(self, modes: slice | Index, big_h: Real) -> tuple[Real, Real, Real]:
        """h⁺ − h, δ = (H⁺ − H)/2 and ζ, for H of shape (mode, column, velocity).

        Solving for δ makes rounding errors scale with the change and not with H.
        """
        operator = self.operator
        s = operator.s[modes]
        u, v = operator.dense_low_rank(modes)
        is_field = np.arange(operator.shape.size) >= operator.n_restoring

        def resolve(x: Real) -> Real:
            parts = zip(self.resolvents, self._by_species(x), strict=True)
            return np.concatenate([resolvent.apply(s, part) for resolvent, part in parts], -1)

        parts = zip(operator.species, self._by_species(big_h), strict=True)
        source = np.concatenate([species.apply(s, part) for species, part in parts], -1)
        moments = resolve(source) @ v.swapaxes(1, 2) + (big_h @ v.swapaxes(1, 2)) * ~is_field
        amplitudes = moments @ self.closure[modes].swapaxes(1, 2)
        half_step = resolve(source + amplitudes @ u)
        return 2 * (half_step - (amplitudes * is_field) @ u), half_step, amplitudes

    def _closure(self, modes: slice) -> Real:
        """Z = (d − e VᵀRU)⁻¹ e, with the same routine for R that the step uses."""
        operator = self.operator
        s, gain, shapes = operator.s[modes], operator.gain[modes], operator.shapes(modes)
        identity = np.eye(operator.shape.size)
        system = operator.stiffness[modes, :, None] * identity
        for species, resolvent in enumerate(self.resolvents):
            columns, u, rows, v = operator.low_rank(shapes, species)
            response = v @ resolvent.apply(s, u).swapaxes(1, 2)
            system[:, rows[:, None], columns] -= gain[:, rows, None] * response
        system[~operator.active[modes]] = identity
        # Ampère's row is tiny at small k⊥, so rows are scaled to unit size.
        scale = 1 / np.abs(system).max(axis=-1, keepdims=True)
        return np.asarray(np.linalg.solve(scale * system, scale * gain[..., None] * identity))

    def _by_species(self, x: Real) -> list[Real]:
        return np.split(x, len(self.resolvents), axis=-1)

    def _chunks(self) -> Iterator[slice]:
        grid = self.operator.model.grid
        size = max(1, _CHUNK_ELEMENTS // grid.n_velocity)
        return (slice(start, start + size) for start in range(0, grid.n_modes, size))
