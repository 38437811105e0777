"""The operator as 𝒜 = ⊕_a (A_a − s𝒟_a) + a term of low rank, where s = (k⊥ρ/B)²."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from gyroweave.model.arrays import Index, Mask, Real
from gyroweave.model.collisions.rates import CONNOR, FROZEN_LORENTZ, SUGAMA, CollisionRates
from gyroweave.model.gyroaverage import A_PARALLEL, B_PARALLEL, PHI, Bessel
from gyroweave.model.model import Model
from gyroweave.model.streaming import stream_factors

_EPSILON = float(np.finfo(float).eps)


class Shape(IntEnum):
    """The pitch dependence of a low-rank term. Field f has shape f."""

    RING = 0  # J₀
    PARALLEL_RING = 1  # ξ J₀
    PERPENDICULAR_DISC = 2  # (1−ξ²) 2J₁/γ
    ISOTROPIC = 3  # 1
    PARALLEL = 4  # ξ


@dataclass(frozen=True)
class Amplitude:
    """A term of rank one: column · shape times the pitch-weighted sum of row · shape · H."""

    shape: Shape
    column: Real  # (species, energy), like the row
    row: Real


@dataclass(frozen=True)
class SpeciesOperator:
    """τ(A − s𝒟) of one species on one plane."""

    pitch: Real  # (energy, pitch, pitch): scattering and trapping at each speed
    speed: Real  # (energy, energy): diffusion in speed, the same at each pitch
    diffusion: Real  # (energy · pitch): the diagonal τ𝒟

    @property
    def needs_whole_species(self) -> bool:
        """Whether its resolvent is more than a fixed block for each speed."""
        return bool(self.diffusion.any() or self.speed.any())

    def on_speeds(self, energies: slice) -> "SpeciesOperator":
        diffusion = self.diffusion.reshape(self.pitch.shape[:2])[energies].ravel()
        speed = self.speed[energies, energies].copy()
        return SpeciesOperator(self.pitch[energies], speed, diffusion)

    def matrix(self) -> Real:
        """τA."""
        n_energy, n_xi, _ = self.pitch.shape
        full = np.kron(self.speed, np.eye(n_xi))
        speeds = np.arange(n_energy)
        full.reshape(n_energy, n_xi, n_energy, n_xi)[speeds, :, speeds] += self.pitch
        return np.asarray(full)

    def apply(self, s: Real, x: Real) -> Real:
        """For x of shape (mode, column, energy · pitch), and s of shape (mode)."""
        return x @ self.matrix().T - s[:, None, None] * self.diffusion * x


@dataclass(frozen=True)
class PlaneOperator:
    """τ𝒜 + ℱ = ⊕ species + U diag(gain/stiffness) Vᵀ, on all modes of one plane."""

    model: Model
    plane: int
    species: list[SpeciesOperator]
    s: Real  # (mode)
    active: Mask  # (mode): the step leaves the filtered modes alone
    shape: Index  # (amplitude): first the restoring terms, then the fields
    column: Real  # (amplitude, species, energy), like the row
    row: Real
    n_restoring: int
    gain: Real  # (mode, amplitude), like the stiffness
    stiffness: Real

    def shapes(self, modes: slice | Index) -> Real:
        """(mode, shape, species, energy, pitch)."""
        gyroaverage = self.model.gyroaverage
        ring, disc = (np.moveaxis(gyroaverage.bessel(b, self.plane, modes), -1, 0) for b in Bessel)
        one, xi, perpendicular = gyroaverage.pitch_factor
        flat = np.ones_like(ring)
        return np.stack([ring, xi * ring, perpendicular * disc, one * flat, xi * flat], axis=1)

    def low_rank(self, shapes: Real, species: int) -> tuple[Index, Real, Index, Real]:
        """The amplitudes that one species receives, its part of U, those it feeds, and its V.

        U and V have the shape (mode, amplitude, energy · pitch).
        """

        def expand(profiles: Real, pitch_weight: Real | float) -> tuple[Index, Real]:
            used = np.flatnonzero(profiles[:, species].any(axis=-1))
            values = shapes[:, self.shape[used], species]
            values *= profiles[used, species, :, None] * pitch_weight
            return used, values.reshape(len(shapes), used.size, self.model.velocity.weight.size)

        return *expand(self.column, 1.0), *expand(self.row, self.model.velocity.pitch_weight)

    def dense_low_rank(self, modes: slice | Index) -> tuple[Real, Real]:
        """U and V for all species, each of shape (mode, amplitude, velocity)."""
        shapes = self.shapes(modes)[:, self.shape]
        flat = (len(shapes), self.shape.size, self.model.grid.n_velocity)
        row = self.row[..., None] * self.model.velocity.pitch_weight
        return (shapes * self.column[..., None]).reshape(flat), (shapes * row).reshape(flat)


class CollisionOperator:
    """What is common to all planes. Small, for any case."""

    def __init__(self, model: Model, harmonic: int = 0) -> None:
        """STREAM_TERM may set n = 0 apart. The operator is then that of the given row of modes."""
        case, velocity = model.case, model.velocity
        self.model = model
        self._stream_factor = stream_factors(case, model.modes.n)[:, harmonic]
        self._implicit_trapping = case["EXPLICIT_TRAP_FLAG"] == 0
        self._kind = case.integer("COLLISION_MODEL")
        self._tau = case["DELTA_T"] / 2
        self._rates = rates = CollisionRates(model)
        self._feels_gyroradius = self._kind == SUGAMA and case["COLLISION_KPERP"] == 1
        self._coupled_fields = self._kind != FROZEN_LORENTZ and case["COLLISION_FIELD_MODEL"] == 1

        deflection = rates.deflection.sum(axis=1)[..., None]
        parallel = rates.parallel_diffusion.sum(axis=1)[..., None]
        self._scattering = self._tau * deflection[..., None] / 2 * velocity.lorentz
        self.speed_diffusion: Real = self._tau * rates.energy_diffusion.sum(axis=1)
        xi_squared = velocity.pitch**2
        classical = deflection * (1 + xi_squared) + parallel * (1 - xi_squared)
        scale = np.outer(model.gyroaverage.gyroradius**2, velocity.energy)[..., None] / 2
        self.classical_diffusion: Real = self._feels_gyroradius * self._tau * scale * classical
        self._restoring = [*self._momentum_restoring(), *self._energy_restoring()]

    @property
    def rank(self) -> int:
        return len(self._restoring) + self._coupled_fields * self.model.gyroaverage.n_field

    @property
    def dense(self) -> bool:
        """Whether the step has no factored form, so that every plane needs a stored matrix."""
        return False

    @property
    def needs_whole_species(self) -> bool:
        """Whether the implicit step couples the speeds of a species, on any plane."""
        return bool(self.speed_diffusion.any() or self.classical_diffusion.any())

    @property
    def trapping_needs_whole_species(self) -> bool:
        """The same for the mirror force alone."""
        return False

    def trapping(self, plane: int, tau: float) -> list[SpeciesOperator]:
        """τ times the mirror force."""
        grid, velocity = self.model.grid, self.model.velocity
        mirror = (1 - velocity.pitch[:, None] ** 2) * velocity.d_pitch
        mirror = -tau * velocity.speed[:, None, None] * mirror
        return [
            SpeciesOperator(
                pitch=rate * mirror,
                speed=np.zeros((grid.n_energy, grid.n_energy)),
                diffusion=np.zeros(grid.n_energy * grid.n_xi),
            )
            for rate in self._stream_factor * self.model.geometry.trapping[plane]
        ]

    def on_plane(self, plane: int) -> PlaneOperator:
        model, grid = self.model, self.model.grid
        species = [
            replace(
                trapping,
                pitch=self._scattering[a] + trapping.pitch,
                speed=self.speed_diffusion[a],
                diffusion=self.classical_diffusion[a].ravel(),
            )
            for a, trapping in enumerate(self.trapping(plane, self._implicit_trapping * self._tau))
        ]
        amplitudes = [*self._restoring, *self._field_amplitudes(plane)]
        shape = np.array([amplitude.shape for amplitude in amplitudes], dtype=np.int64)
        s = model.gyroaverage.wavenumber(plane) ** 2
        active = ~model.modes.filtered.ravel()

        # J₁ is γ/2 times the disc average, and both of its factors k⊥ρ/B are collected here.
        gain = np.where(shape == Shape.PERPENDICULAR_DISC, s[:, None], 1.0)
        stiffness = np.ones_like(gain)
        if self._coupled_fields:
            fields = slice(len(self._restoring), None)
            coupled = active.copy()
            if model.case.adiabatic_electrons and model.modes.has_zonal:
                coupled[: grid.n_radial] = False  # their response is not local in θ
            gain[:, fields] = coupled[:, None]
            stiffness[coupled, fields] = self._field_stiffness(plane)[coupled]

        profiles = (len(amplitudes), grid.n_species, grid.n_energy)
        return PlaneOperator(
            model=model,
            plane=plane,
            species=species,
            s=s,
            active=active,
            shape=shape,
            column=np.reshape([amplitude.column for amplitude in amplitudes], profiles),
            row=np.reshape([amplitude.row for amplitude in amplitudes], profiles),
            n_restoring=len(self._restoring),
            gain=gain,
            stiffness=stiffness,
        )

    def _field_amplitudes(self, plane: int) -> Iterator[Amplitude]:
        """ℱH = (z/T) Σ_f G_f M_f[H]/d_f, which is H − h."""
        plasma, gyroaverage = self.model.plasma, self.model.gyroaverage
        weight = np.outer(plasma.charge * plasma.density, self.model.velocity.speed_weight)
        profiles = gyroaverage.speed_profile(plane)[: self._coupled_fields * gyroaverage.n_field]
        for field, profile in enumerate(profiles):
            column = plasma.charge_over_temperature[:, None] * profile
            yield Amplitude(Shape(field), column, weight * profile)

    def _field_stiffness(self, plane: int) -> Real:
        """(mode, field): the d_f."""
        model, plasma = self.model, self.model.plasma
        stiffness = np.empty((model.grid.n_modes, model.gyroaverage.n_field))
        boltzmann = (plasma.charge * plasma.charge_over_temperature) @ plasma.density
        stiffness[:, PHI] = model.debye_shielding(plane) + boltzmann + model.adiabatic_response
        if model.gyroaverage.n_field > A_PARALLEL:
            stiffness[:, A_PARALLEL] = -model.ampere_operator(plane)
        if model.gyroaverage.n_field > B_PARALLEL:
            stiffness[:, B_PARALLEL] = -1 / plasma.beta_hat
        return stiffness

    def _momentum_restoring(self) -> Iterator[Amplitude]:
        """Hands species a the momentum that b loses by scattering on it."""
        if self._kind not in (CONNOR, SUGAMA) or self.model.case["COLLISION_MOM_RESTORE"] == 0:
            return
        plasma, velocity, rates = self.model.plasma, self.model.velocity, self._rates
        u, weight = velocity.speed, velocity.speed_weight
        response = rates.energy_diffusion @ u - rates.deflection * u
        loss = (weight * u) @ rates.energy_diffusion - rates.deflection * (weight * u)
        norm = response @ (weight * u) / 3
        momentum = plasma.density * plasma.mass * plasma.thermal_speed
        tested = 2 * plasma.density * plasma.thermal_speed**2
        threshold = _EPSILON / (tested[:, None] if self._kind == SUGAMA else 3)
        reach = np.outer(self.model.gyroaverage.gyroradius, u) / math.sqrt(2)
        for a, b in np.argwhere(np.abs(norm) > threshold):
            column = -momentum[b] / momentum[a] * response[a, b] / norm[a, b]
            if self._feels_gyroradius:
                yield from self._pair(Shape.PARALLEL_RING, a, column, b, loss[b, a])
                yield from self._pair(
                    Shape.PERPENDICULAR_DISC, a, column * reach[a], b, loss[b, a] * reach[b]
                )
            else:
                yield from self._pair(Shape.PARALLEL, a, column, b, loss[b, a])

    def _energy_restoring(self) -> Iterator[Amplitude]:
        if self._kind != SUGAMA or self.model.case["COLLISION_ENE_RESTORE"] == 0:
            return
        plasma, velocity = self.model.plasma, self.model.velocity
        weighted_energy = velocity.speed_weight * velocity.energy
        response = self._rates.energy_diffusion @ velocity.energy
        loss = weighted_energy @ self._rates.energy_diffusion
        norm = response @ weighted_energy
        pressure = plasma.density * plasma.temperature
        shape = Shape.RING if self._feels_gyroradius else Shape.ISOTROPIC
        for a, b in np.argwhere(np.abs(plasma.density[:, None] * norm) > _EPSILON):
            column = -pressure[b] / pressure[a] * response[a, b] / norm[a, b]
            yield from self._pair(shape, a, column, b, loss[b, a])

    def _pair(self, shape: Shape, a: int, column: Real, b: int, row: Real) -> Iterator[Amplitude]:
        """The amplitude from species b to a, unless b does not collide."""
        if row.any():
            only = np.eye(self.model.grid.n_species)
            yield Amplitude(shape, np.outer(only[a], self._tau * column), np.outer(only[b], row))
