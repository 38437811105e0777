"""All eigenvalues of the step on a very small grid, from its matrix.

Modes that barely grow lie in a crowd that stretches over all frequencies, where a search cannot be
sure of their order.
"""

import numpy as np
from scipy import linalg

from gyroweave.model.arrays import Complex
from gyroweave.solver.eigenmodes.step import Step

MOST_UNKNOWNS = 2048
_OFFSET = 1e-11  # keeps the shifted matrix regular


def leading_states(step: Step, count: int) -> list[Complex]:
    size = step.model.grid.unknowns
    identity = np.eye(size, dtype=complex)
    matrix = np.transpose([step(column) for column in identity])
    values = np.linalg.eigvals(matrix)
    random, states = np.random.default_rng(0), []
    # Inverse iteration for the few that are wanted costs less than all eigenvectors.
    for value in values[np.argsort(-np.abs(values))[:count]]:
        factors = linalg.lu_factor(matrix - (value + _OFFSET) * identity)
        start = random.standard_normal(size).astype(complex)
        states.append(np.asarray(linalg.lu_solve(factors, linalg.lu_solve(factors, start))))
    return states
