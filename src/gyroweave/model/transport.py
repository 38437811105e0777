"""Fluxes and fluid moments, from a few velocity projections of H and from the fields.

Every flux is a correlation of H with G_f F_f. Since F_f does not depend on velocity, the sums
over velocity can be taken first, and nothing here is as large as the state.
"""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from gyroweave.model.arrays import Complex, Real
from gyroweave.model.gyroaverage import PHI, Bessel
from gyroweave.model.model import Model

_CENTRAL_HALF_WIDTH = 0.4 * math.pi


class Channel(IntEnum):
    PARTICLES = 0
    ENERGY = 1
    MOMENTUM = 2
    EXCHANGE = 3


@dataclass(frozen=True)
class Projections:
    """Projection i of a species is Σ_v weights[i] · bessel[i] · H."""

    weights: Real  # (projection, species, energy, pitch)
    bessel: tuple[Bessel, ...]


class Transport:
    """Projections come as arrays of shape (projection, species, θ, n, p), for a range of θ."""

    def __init__(self, model: Model) -> None:
        self._model = model
        velocity = model.velocity
        v = math.sqrt(2) * np.multiply.outer(model.plasma.thermal_speed, velocity.parallel_speed)
        one = np.ones_like(v)
        energy, perpendicular = velocity.energy[:, None] * one, velocity.perpendicular_energy * one
        ring = [one, energy, v, v * energy, v * v, perpendicular]
        disc = [perpendicular, perpendicular * energy, perpendicular * v]
        self.projections = Projections(
            weights=np.array(ring + disc) * velocity.weight,
            bessel=(Bessel.RING,) * len(ring) + (Bessel.DISC,) * len(disc),
        )
        self._distances = np.arange(model.case.integer("N_GLOBAL") + 1)

    def carriers(self, projected: Complex, planes: slice) -> Complex:
        """(field, channel, species, θ, n, p): what each field transports, per unit density."""
        model = self._model
        plasma, metric = model.plasma, model.geometry.metric
        charge, mass, temperature = (
            x[:, None, None, None] for x in (plasma.charge, plasma.mass, plasma.temperature)
        )
        b, b_t, b_p, radius = (
            x[planes, None, None]
            for x in (metric.b, metric.b_toroidal, metric.b_poloidal, metric.major_radius)
        )
        indices = range(model.grid.n_theta)[planes]
        k_normal = np.array([model.geometry.k_normal(j) for j in indices])
        # Gyration carries toroidal momentum too, in proportion to this times ε(1−ξ²).
        gyration = plasma.rho * k_normal * temperature * b_p / (charge * b**2)

        def carried(density: Complex, energy: Complex, flow: Complex, spin: Complex) -> Complex:
            momentum = mass * radius * (flow * b_t / b - 1j * gyration * spin)
            return np.array([density, temperature * energy, momentum])

        one, energy, v, v_energy, v_v, ring_perp, perp, perp_energy, perp_v = projected
        by_field = [carried(one, energy, v, perp)]
        if model.gyroaverage.n_field > 1:
            by_field.append(-carried(v, v_energy, v_v, perp_v))
        if model.gyroaverage.n_field > 2:
            k_rho = plasma.rho * np.array([model.geometry.k_perp(j) for j in indices])
            k_rho[:, model.modes.n == 0] = np.inf  # zonal modes have no such term
            spin = charge * b / (mass * k_rho**2) * (perp - 2 * ring_perp)
            moment = temperature / (charge * b)
            by_field.append(carried(moment * perp, moment * perp_energy, moment * perp_v, spin))
        return np.array(by_field)

    def flux_sums(self, carriers: Complex, fields: Complex, planes: slice) -> Complex:
        """(field, channel, species, n, l): these planes' share of the unnormalised fluxes."""
        fields = fields[:, None, None]
        forward, backward = self._correlations(carriers, fields, planes)
        return 1j * (forward - backward)

    def exchange_sums(
        self, density: list[Complex], fields: list[Complex], planes: slice
    ) -> Complex:
        """(field, species, n, l), from the particle carriers and fields of three steps."""

        def rate(history: list[Complex]) -> Complex:
            oldest, previous, present = history
            return (3 * present - 4 * previous + oldest) / (2 * self._model.case["DELTA_T"])

        gain = np.add(*self._correlations(density[-1], rate(fields)[:, None], planes))
        loss = np.add(*self._correlations(rate(density), fields[-1][:, None], planes))
        return np.asarray(self._model.plasma.charge[:, None, None] * (gain - loss) / 2)

    def _correlations(self, a: Complex, b: Complex, planes: slice) -> tuple[Complex, Complex]:
        """Σ_p a[p+l] b[p]* and Σ_p b[p+l] a[p]*, averaged over the surface with the density."""
        model = self._model
        n_radial = model.grid.n_radial
        weighted = b.conj() * model.geometry.average_weight[planes, None, None]
        sums = np.zeros((2, *a.shape[:-3], a.shape[-2], self._distances.size), dtype=complex)
        for distance in self._distances[:n_radial]:
            upper, lower = slice(distance, None), slice(n_radial - distance)
            for side, (of_a, of_b) in enumerate([(upper, lower), (lower, upper)]):
                product = np.einsum("...jnp,...jnp->...n", a[..., of_a], weighted[..., of_b])
                sums[side, ..., distance] = product
        sums *= model.plasma.density[:, None, None]
        return sums[0], sums[1].conj()

    def normalised(self, sums: Complex, fields: Complex) -> Complex:
        """Gyro-Bohm units, or quasilinear weights for the n > 0 of a linear run."""
        model = self._model
        modes, rho = model.modes, model.plasma.rho
        flux_scale = modes.k_theta / rho
        exchange_scale = np.full(modes.n.size, 1 / rho**2)
        if not model.case.nonlinear:
            power = (np.abs(fields[PHI]) ** 2).sum(axis=-1)
            intensity = 2 * model.geometry.average_weight @ power
            inverse = np.divide(1, intensity, out=np.zeros_like(intensity), where=intensity > 0)
            flux_scale = np.where(modes.n > 0, -model.plasma.ion_direction * inverse, flux_scale)
            exchange_scale = np.where(modes.n > 0, inverse, exchange_scale)
        scale = np.array([flux_scale] * 3 + [exchange_scale])[: sums.shape[1]]
        return sums * scale[:, None, :, None]

    def central(self, harmonics: Complex) -> Real:
        """The mean over the central 40% of the box, from harmonics along the last axis."""
        window = 2 * np.sinc(_CENTRAL_HALF_WIDTH * self._distances / math.pi)
        window[0] = 1
        return np.asarray(harmonics.real @ window)

    def fluid_moments(self, projected: Complex, phi: Complex) -> Complex:
        """(moment, species, θ, n, p): density, energy and parallel particle flux, over ρ."""
        plasma = self._model.plasma
        maxwellian = self.projections.weights[:3].sum(axis=(2, 3))
        boltzmann = np.multiply.outer(maxwellian * plasma.charge_over_temperature, phi)
        scale = plasma.density * np.array([plasma.temperature**power for power in (0, 1, 0)])
        return np.asarray((projected[:3] - boltzmann) * scale[..., None, None, None] / plasma.rho)
