"""The state at t = 0. Nothing in it is random."""

import math

import numpy as np

from gyroweave.model.arrays import Real
from gyroweave.model.model import Model


def initial_plane(model: Model, plane: int) -> Real:
    """h on one plane, in a shape that broadcasts to (velocity, n, p)."""
    case, modes, rho = model.case, model.modes, model.plasma.rho
    amplitude = case["AMP"]
    if model.grid.n_toroidal == 1:
        angle = model.geometry.theta[plane] + 2 * math.pi * modes.p
        parity = 1 if amplitude > 0 else angle
        first_species = np.arange(model.grid.n_velocity) < model.velocity.weight.size
        return np.asarray(first_species[:, None, None] * (rho * parity / (1 + angle**4)))

    h = np.empty(modes.shape)
    h[0] = case["AMP0"] * rho * np.exp(-np.abs(modes.p) / modes.p.size)
    h[1:] = amplitude * rho / (1 if amplitude > 0 else modes.n[1:, None] ** 2)
    h[modes.filtered] = 0
    return h
