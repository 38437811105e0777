"""The collisionless ITG mode of an s-α surface, by a method that shares nothing with the solver.

The kinetic equation is integrated exactly along each orbit, cell by cell, for φ in cubic splines.
So there is no dissipation, and energies are so cheap that a narrow drift resonance is resolved.
Electrons are adiabatic, temperatures are equal, and speeds are in √(T/m).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre
from scipy import interpolate, optimize, special

from gyroweave import Case
from gyroweave.model.arrays import Complex, Real

_END = 3 * math.pi  # of the line
_SPLINES, _SPEEDS, _PITCHES, _CELLS = 45, 80, 16, 48  # doubling them moves γ by 2·10⁻⁴
_TOP_SPEED = 4.5


@dataclass(frozen=True)
class Orbit:
    pitch: float  # λ, the magnetic moment over the energy
    weight: float
    theta: Real  # the middle of each cell, in the order of flight
    width: Real
    closed: bool


def _gauss(start: float, end: float, count: int) -> tuple[Real, Real]:
    nodes, weights = legendre.leggauss(count)
    return start + (end - start) * (nodes + 1) / 2, weights * (end - start) / 2


def _splines(theta: Real) -> Real:
    knots = np.pad(np.linspace(-_END, _END, _SPLINES - 2), 3, mode="edge")
    return np.asarray(interpolate.BSpline.design_matrix(theta, knots, 3).toarray())


def _orbits(epsilon: float) -> Iterator[Orbit]:
    width = np.full(3 * _CELLS, 2 * math.pi / _CELLS)
    line = np.cumsum(width) - width / 2 - _END
    for y, weight in zip(*_gauss(0, 1, _PITCHES), strict=True):
        for theta in (line, line[::-1]):
            yield Orbit(
                (1 - epsilon) * (1 - y**2), (1 - epsilon) * 2 * y * weight, theta, width, False
            )
    phase = (np.arange(2 * _CELLS) + 0.5) * math.pi / _CELLS
    for tip, weight in zip(*_gauss(0, math.pi, _PITCHES), strict=True):
        width = tip * np.abs(np.sin(phase)) * math.pi / _CELLS
        for well in (-2 * math.pi, 0, 2 * math.pi):
            pitch, theta = 1 + epsilon * math.cos(tip), well + tip * np.cos(phase)
            yield Orbit(pitch, weight * epsilon * math.sin(tip), theta, width, True)


def _density(case: Case, orbit: Orbit, omega: complex) -> Complex:
    """(spline, spline): ∫ dθ/B of one spline times the density that another causes on the orbit."""
    ky, shear, radius = case["KY"], case["S"], case["RMAJ"]
    speed, weight = _gauss(0, _TOP_SPEED, _SPEEDS)
    energy, theta = speed**2, orbit.theta[:, None]
    b = 1 / (1 + case["RMIN"] / radius * np.cos(theta))
    parallel_squared = 2 * energy * (1 - orbit.pitch * b)
    flight = orbit.width[:, None] * case["Q"] * radius / np.sqrt(parallel_squared)
    curvature = (np.cos(theta) + shear * theta * np.sin(theta)) / radius
    detuning = omega - ky * (parallel_squared + orbit.pitch * energy * b) * curvature
    ring = special.j0(ky * np.sqrt((1 + (shear * theta) ** 2) * 2 * orbit.pitch * energy / b))
    diamagnetic = ky * (case["DLNNDR_1"] + case["DLNTDR_1"] * (energy - 1.5))

    # In each cell H circles about its forced value.
    splines, turn = _splines(orbit.theta), np.exp(1j * detuning * flight)
    forced = ((omega - diamagnetic) * ring / detuning)[..., None] * splines[:, None]
    big_h = np.zeros_like(forced[0])
    if orbit.closed:
        for centre, angle in zip(forced, turn, strict=True):
            big_h = centre + (big_h - centre) * angle[:, None]
        big_h /= (1 - turn.prod(axis=0))[:, None]
    mean, means = (turn - 1) / (1j * detuning * flight), np.empty_like(forced)
    for cell, centre in enumerate(forced):
        means[cell] = centre + (big_h - centre) * mean[cell, :, None]
        big_h = centre + (big_h - centre) * turn[cell, :, None]
    measure = weight * speed * energy * np.exp(-energy) * math.sqrt(2 / math.pi) * orbit.weight
    rows = np.einsum("ce,ces->cs", measure * ring * flight / (case["Q"] * radius), means)
    return np.asarray(splines.T @ rows)


def eigenvalue(case: Case, guess: complex) -> complex:
    """ω + iγ near the guess, with ω > 0 in the ion direction."""
    epsilon = case["RMIN"] / case["RMAJ"]
    theta, weight = _gauss(-_END, _END, 400)
    overlaps = _splines(theta).T * (weight * (1 + epsilon * np.cos(theta))) @ _splines(theta)

    def charge(omega: complex) -> complex:
        density = sum(_density(case, orbit, omega) for orbit in _orbits(epsilon))
        return complex(min(np.linalg.eigvals(np.linalg.solve(overlaps, density)) - 2, key=abs))

    secant: Callable[..., complex] = optimize.newton  # its annotations leave out complex roots
    return complex(secant(charge, guess, x1=guess + 0.003j, tol=1e-5))
