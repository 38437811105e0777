"""The pseudospectral grid in speed u = √ε and pitch ξ, which all species share."""

import math

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from gyroweave.case import Case
from gyroweave.model.arrays import Real

_DISCRETISATION_POINTS = 200


class VelocityGrid:
    """Nodes, weights that sum to 1 for a Maxwellian, and differentiation matrices."""

    def __init__(self, case: Case) -> None:
        self.top_speed = math.sqrt(case["E_MAX"])
        self.speed, self.speed_weight = _maxwellian_rule(
            case.grid.n_energy, self.top_speed, case["ALPHA_POLY"]
        )
        self.energy: Real = self.speed**2
        self.d_speed = _differentiation_matrix(self.speed)

        n_xi = case.grid.n_xi
        self.pitch, weights = legendre.leggauss(n_xi)
        self.pitch_weight: Real = weights / 2
        self.d_pitch = _differentiation_matrix(self.pitch)
        order = np.arange(n_xi)
        values = legendre.legvander(self.pitch, n_xi - 1)
        to_legendre = (2 * order + 1)[:, None] * values.T * self.pitch_weight
        self.lorentz: Real = (values * (-order * (order + 1))) @ to_legendre  # d/dξ (1−ξ²) d/dξ

        # Functions of (energy, pitch).
        self.weight: Real = np.outer(self.speed_weight, self.pitch_weight)
        self.parallel_speed: Real = np.outer(self.speed, self.pitch)
        self.perpendicular_energy: Real = np.outer(self.energy, 1 - self.pitch**2)


def _maxwellian_rule(count: int, top: float, alpha: float) -> tuple[Real, Real]:
    """Gauss nodes for the weight u^α exp(−u²) on [0, top], reweighted for u² exp(−u²).

    Lanczos on a fine discretisation of the weight avoids the ill-conditioned monomial moments.
    """
    x, jacobi_weights = special.roots_jacobi(_DISCRETISATION_POINTS, 0, alpha)
    u = top * (x + 1) / 2
    basis = np.zeros((count, u.size))
    vector = np.sqrt(jacobi_weights * np.exp(-(u**2)))
    for k in range(count):
        for _ in range(2):  # one pass of orthogonalisation leaves too much rounding
            vector = vector - basis.T @ (basis @ vector)
        basis[k] = vector / np.linalg.norm(vector)
        vector = u * basis[k]
    nodes, vectors = np.linalg.eigh((basis * u) @ basis.T)

    weights = vectors[0] ** 2 * nodes ** (2 - alpha)
    tail = math.erfc(top) + 2 * top / math.sqrt(math.pi) * math.exp(-(top**2))
    weights *= (1 - tail) / weights.sum()
    weights[-1] += tail  # the Maxwellian beyond the grid is lumped into the last node
    return nodes, weights


def _differentiation_matrix(nodes: Real) -> Real:
    """The derivative of the interpolating polynomial at the nodes, in barycentric form."""
    gaps = nodes[:, None] - nodes + np.eye(nodes.size)
    products = gaps.prod(axis=1)
    matrix: Real = products[:, None] / products / gaps
    np.fill_diagonal(matrix, 0)
    np.fill_diagonal(matrix, -matrix.sum(axis=1))
    return matrix
