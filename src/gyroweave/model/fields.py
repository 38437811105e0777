"""The field equations: from velocity moments of h to φ, A∥, δB∥ and the upwind corrections."""

import numpy as np

from gyroweave.model.arrays import Complex, Real
from gyroweave.model.gyroaverage import A_PARALLEL, B_PARALLEL, PHI, Bessel
from gyroweave.model.model import Model
from gyroweave.model.threads import map_in_threads


class FieldSolver:
    """Solves for arrays of shape (row, θ, n, p), whose rows are the fields and then the species.

    Row f of the moments is Σ_a z_a N_a ⟨G_f h⟩, and becomes field f. The row of species a is
    ⟨J₀ |uξ| h⟩, and becomes the amplitude that makes its upwind term conserve particles.
    """

    def __init__(self, model: Model, threads: int = 1) -> None:
        self._model = model
        grid, n_field = model.grid, model.gyroaverage.n_field
        shape = (grid.n_theta, grid.n_modes)
        self._diagonal = np.empty((n_field + grid.n_species, *shape))
        self._coupling = np.empty(shape) if n_field == 3 else None  # between φ and δB∥
        self._ion_polarisation = np.empty((grid.n_theta, grid.n_radial))  # of the first n
        map_in_threads(self._prepare_plane, range(grid.n_theta), threads)

        self._zonal_response: Real | None = None
        if model.case.adiabatic_electrons and model.modes.has_zonal:
            inverse = self._diagonal[PHI, :, : grid.n_radial]
            norm = model.geometry.average_weight @ (self._ion_polarisation * inverse)
            norm[model.modes.filtered[0]] = 1
            self._zonal_response = model.local_adiabatic_response[:, None] * inverse / norm

    def solve(self, moments: Complex) -> Complex:
        flat = moments.reshape(self._diagonal.shape)
        fields = self._diagonal * flat
        if self._coupling is not None:
            fields[PHI] += self._coupling * flat[B_PARALLEL]
            fields[B_PARALLEL] += self._coupling * flat[PHI]
        if self._zonal_response is not None:
            # Adiabatic electrons cannot cross the surface, so they miss the average of φ.
            zonal = fields[PHI, :, : self._model.grid.n_radial]
            average = (self._model.geometry.average_weight[:, None] * zonal).sum(axis=0)
            zonal += self._zonal_response * average
        return fields.reshape(moments.shape)

    def _prepare_plane(self, plane: int) -> None:
        model = self._model
        plasma, gyroaverage, n_field = model.plasma, model.gyroaverage, model.gyroaverage.n_field
        half = model.grid.n_xi // 2
        weight = 2 * model.velocity.weight[:, half:]  # every summand is even in ξ
        factor = gyroaverage.velocity_factor(plane)[..., half:]
        susceptibility = plasma.charge * plasma.charge_over_temperature * model.local_density[plane]

        def response(velocity_factor: Real, bessel: Real) -> Real:
            """Σ_a (z²N/T) ⟨·⟩. It must use the moments' quadrature for Ampère's law to cancel."""
            weights = susceptibility[:, None, None] * weight * velocity_factor
            return np.asarray(weights.ravel() @ bessel)

        ring = gyroaverage.bessel_of_pairs(Bessel.RING, plane)
        ring_squared = ring**2
        polarisation = model.debye_shielding(plane) + response(factor[PHI], 1 - ring_squared)
        self._ion_polarisation[plane] = polarisation[: model.grid.n_radial]
        poisson = polarisation + model.local_adiabatic_response[plane]
        active = ~model.modes.filtered.ravel()
        poisson[~active] = 1

        diagonal = self._diagonal[:, plane]
        diagonal[PHI] = active / poisson
        if n_field > 1:
            skin = response(factor[A_PARALLEL] ** 2, ring_squared)
            diagonal[A_PARALLEL] = active / -(model.ampere_operator(plane) + skin)
        if self._coupling is not None:
            disc = gyroaverage.bessel_of_pairs(Bessel.DISC, plane)
            cross = response(factor[B_PARALLEL], ring * disc)
            pressure = 1 / plasma.beta_hat + response(factor[B_PARALLEL] ** 2, disc**2)
            inverse_determinant = active / (poisson * pressure + cross**2)
            diagonal[PHI] = pressure * inverse_determinant
            diagonal[B_PARALLEL] = -poisson * inverse_determinant
            self._coupling[plane] = -cross * inverse_determinant

        upwind_weight = (weight * model.linear.correction_weight[:, half:]).ravel()
        by_species = ring_squared.reshape(model.grid.n_species, upwind_weight.size, -1)
        diagonal[n_field:] = 1 / (upwind_weight @ by_species)
