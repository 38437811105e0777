"""The step on one plane as a stored matrix for each mode: the twin and the fallback."""

import numpy as np
from scipy.linalg import block_diag

from gyroweave.model.arrays import Complex, Real
from gyroweave.model.collisions.operator import PlaneOperator
from gyroweave.model.ranges import as_slice, within


def dense_matrices(operator: PlaneOperator, mode: int) -> tuple[Real, Real]:
    """τ𝒜 and ℱ at one mode."""
    (u,), (v,) = operator.dense_low_rank(slice(mode, mode + 1))
    u = u.T * operator.gain[mode] / operator.stiffness[mode]
    restoring, fields = slice(operator.n_restoring), slice(operator.n_restoring, None)
    blocks = [a.matrix() - operator.s[mode] * np.diag(a.diffusion) for a in operator.species]
    return block_diag(*blocks) + u[:, restoring] @ v[restoring], u[:, fields] @ v[fields]


class DensePropagator:
    """(1 − ℱ − τ𝒜)(H⁺ − H) = 2τ𝒜H, and then h⁺ − h = τ𝒜(H⁺ + H)."""

    def __init__(self, operator: PlaneOperator, modes: range | None = None) -> None:
        """With `modes`, it serves those alone."""
        self.operator = operator
        self.modes = range(operator.s.size) if modes is None else modes
        size = operator.model.grid.n_velocity
        self._matrices = np.zeros((len(self.modes), size, size))
        for index in np.flatnonzero(operator.active[as_slice(self.modes)]).tolist():
            rate, field = dense_matrices(operator, self.modes[index])
            half_step = np.linalg.solve(np.eye(size) - field - rate, rate)
            # Not (1 − ℱ) times the step, since ℱ is huge at small k⊥ and amplifies rounding.
            self._matrices[index] = 2 * (rate + rate @ half_step)

    @staticmethod
    def memory_needed(operator: PlaneOperator) -> int:
        return 8 * operator.s.size * operator.model.grid.n_velocity**2

    def increment(self, big_h: Complex, modes: range | None = None) -> Complex:
        """h⁺ − h from H, both of shape (velocity, mode)."""
        matrices = self._matrices if modes is None else self._matrices[within(modes, self.modes)]
        change = matrices @ np.stack([big_h.real.T, big_h.imag.T], axis=-1)
        return np.asarray((change[..., 0] + 1j * change[..., 1]).T)
