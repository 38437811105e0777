"""An approximate inverse of the step, from the motion of particles in fields that stand still.

Streaming, drifts, trapping and pitch-angle scattering couple only the pitches and the nearby
points of one speed of one species. Their operator K is banded, and holds all the fast time scales.
What it leaves out (the drive, the fields' response, the restoring terms) has a low rank, which the
search makes up for. So its errors cost iterations, and never accuracy, and single precision
is enough.
"""

import numpy as np
from scipy.linalg import lapack

from gyroweave.case import Case
from gyroweave.model import Model
from gyroweave.model.arrays import Complex
from gyroweave.model.collisions.operator import CollisionOperator
from gyroweave.model.collisions.rates import SUGAMA
from gyroweave.model.streaming import stream_factors
from gyroweave.solver.eigenmodes.field_lines import FieldLines
from gyroweave.solver.eigenmodes.step import Step

_LANDAU_MODELS = (6, 7)


def band_bytes(case: Case) -> int:
    return 8 * case.grid.unknowns * (3 * case.integer("NUP_THETA") * case.grid.n_xi + 1)


class Preconditioner:
    """Its arrays have the axes (speed of a species, turn, θ, pitch), the order of the band."""

    def __init__(self, step: Step, shift: complex) -> None:
        self._step, self._lines = step, FieldLines(step.model)
        grid = step.model.grid
        self._shape = (grid.n_species * grid.n_energy, grid.n_radial, grid.n_theta, grid.n_xi)
        self._stencil = self._along_the_line(step.model)
        self._pitch = _between_pitches(step.model)
        self._width = max(step.model.linear.half_width * grid.n_xi, grid.n_xi - 1)
        self._band = np.empty((grid.unknowns, 3 * self._width + 1), dtype=np.complex64)
        self.move_to(shift)

    def move_to(self, shift: complex) -> None:
        """Factor K − shift, which serves best for modes that vary as exp(shift · t)."""
        self.shift = shift
        n_xi, diagonal = self._shape[-1], 2 * self._width
        self._band[:] = 0
        columns = self._band.reshape(*self._shape, -1)  # entry [j, diagonal + i − j] is K[i, j]
        for pitch in range(n_xi):
            rows = slice(diagonal - pitch, diagonal - pitch + n_xi)
            columns[..., pitch, rows] = self._pitch[:, None, ..., pitch]
        for distance, weights in self._stencil.items():
            self._band[:, diagonal - distance * n_xi] += np.roll(weights, distance * n_xi)
        self._band[:, diagonal] -= shift
        self._factors, self._pivots, _ = lapack.cgbtrf(
            self._band.T, self._width, self._width, overwrite_ab=True
        )

    def __call__(self, residual: Complex) -> Complex:
        """About ((M − 1)/Δt − shift)⁻¹ residual.

        With K = L + C, the split step has M − 1 ≈ Δt (1 − CΔt/2)⁻¹ K (1 − LΔt/2)⁻¹.
        """
        step, half = self._step, self._step.time_step / 2
        pairs = self._to_band(step.non_adiabatic(residual)).swapaxes(1, 2)
        collided = (pairs @ self._pitch.swapaxes(-1, -2)).swapaxes(1, 2)
        source = np.ravel(self._to_band(residual) - half * collided)
        scale = np.abs(source).max() or 1.0
        solution, _ = lapack.cgbtrs(
            self._factors, self._width, self._width, source / scale, self._pivots
        )
        big_h = scale * solution.astype(complex)
        streamed = sum(
            weights * np.roll(big_h, -distance * self._shape[-1])
            for distance, weights in self._stencil.items()
        )
        return step.from_non_adiabatic(self._from_band(big_h)) - half * self._from_band(streamed)

    def _to_band(self, h: Complex) -> Complex:
        speeds, n_radial, n_theta, n_xi = self._shape
        values = h.reshape(n_theta, speeds, n_xi, n_radial).transpose(1, 2, 0, 3)
        return np.moveaxis(self._lines.unfold(values), 1, -1)

    def _from_band(self, values: Complex) -> Complex:
        folded = self._lines.fold(np.moveaxis(np.reshape(values, self._shape), -1, 1))
        return folded.transpose(2, 0, 1, 3).ravel()

    def _along_the_line(self, model: Model) -> dict[int, Complex]:
        """L: for each distance in θ, the flat weights of the value that lies so far ahead."""
        linear, modes, grid, lines = model.linear, model.modes, model.grid, self._lines
        planes = [linear.on_plane(plane) for plane in range(grid.n_theta)]

        def gather(name: str) -> Complex:
            values = np.array([getattr(plane, name) for plane in planes])
            return values.reshape(grid.n_theta, -1, 1, grid.n_xi).transpose(1, 2, 0, 3)

        def radial(values: Complex) -> Complex:
            return values[lines.order, None, None]

        factor = np.repeat(stream_factors(model.case, modes.n)[:, 0], grid.n_energy)
        streaming = factor[:, None, None, None] * gather("streaming")
        upwind = gather("upwind") * np.tile(linear.upwind_speed, (grid.n_species, 1))[:, None, None]
        drift = radial(modes.k_radial) * gather("drift_radial")
        drift += modes.k_theta * gather("drift_binormal")
        damping = radial(linear.filter_radial) * gather("damping_radial")
        damping += linear.filter_binormal * gather("damping_binormal")

        line = np.repeat(lines.line, grid.n_theta)
        stencil = {}
        for distance in range(-linear.half_width, linear.half_width + 1):
            target = np.arange(line.size) + distance
            linked = (target >= 0) & (target < line.size) & (np.roll(line, -distance) == line)
            weights = np.sign(distance) * linear.derivative[abs(distance)] * streaming
            weights = weights + linear.filter[abs(distance)] * upwind
            stencil[distance] = np.ravel(-weights * linked.reshape(-1, grid.n_theta, 1))
        stencil[0] = stencil[0] - np.ravel(1j * drift + damping)
        return stencil


def _between_pitches(model: Model) -> Complex:
    """C, (speed of a species, θ, pitch, pitch): trapping, scattering and the loss to other speeds."""
    case, grid = model.case, model.grid
    if case["EXPLICIT_TRAP_FLAG"] == 1 or case["COLLISION_MODEL"] in _LANDAU_MODELS:
        kind = SUGAMA if case["COLLISION_MODEL"] in _LANDAU_MODELS else case["COLLISION_MODEL"]
        model = Model(case.replace(EXPLICIT_TRAP_FLAG=0, COLLISION_MODEL=kind))
    operator, one = CollisionOperator(model), np.eye(grid.n_xi)
    blocks = [
        [a.pitch + np.diag(a.speed)[:, None, None] * one for a in operator.on_plane(plane).species]
        for plane in range(grid.n_theta)
    ]
    by_speed = np.reshape(blocks, (grid.n_theta, -1, grid.n_xi, grid.n_xi)).swapaxes(0, 1)
    return (by_speed * 2 / case["DELTA_T"]).astype(complex)
