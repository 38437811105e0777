"""Fluxes and moments of a state, gathered a few planes at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np

from gyroweave.backends.protocol import Backend, State
from gyroweave.model.arrays import Complex, Real
from gyroweave.model.gyroaverage import PHI
from gyroweave.model.transport import Channel, Projections, Transport

_POINTS_PER_PIECE = 1 << 13
_PARTICLES = slice(Channel.PARTICLES, Channel.PARTICLES + 1)


@dataclass(frozen=True)
class Fluxes:
    """Gyro-Bohm fluxes, or quasilinear weights in a linear run.

    The axes are (field, channel, species, n). The channels are particles, energy, momentum and,
    with EXCH_FLAG=1, energy exchange.
    """

    mean: Real  # over the whole box
    central: Real  # over its central 40%

    @property
    def total(self) -> Real:
        """(channel, species): the mean, summed over fields and harmonics."""
        return np.asarray(self.mean.sum(axis=(0, 3)))


@dataclass(frozen=True)
class Snapshot:
    """What the energy exchange needs of a past step."""

    particles: Complex  # their carriers: (region, field, 1, species, θ, n, p)
    fields: Complex


class Diagnostics(Generic[State]):
    def __init__(self, backend: Backend[State]) -> None:
        self._backend, self._model = backend, backend.block.model
        self._transport = Transport(self._model)
        self._n_field = self._model.gyroaverage.n_field
        self._regions = (self._transport.whole_box, self._transport.centre_of_box)

    def snapshot(self, state: State, fields: Complex) -> Snapshot:
        shape = (len(self._regions), self._n_field, 1, self._model.grid.n_species)
        particles = np.empty((*shape, *fields.shape[1:]), dtype=complex)
        for region, projections in enumerate(self._regions):
            for planes, carriers in self._carriers(state, fields, projections):
                particles[region, ..., planes, :, :] = carriers[:, _PARTICLES]
        return Snapshot(particles, fields[: self._n_field].copy())

    def fluxes(self, state: State, fields: Complex, past: Sequence[Snapshot]) -> Fluxes:
        """If `past` has the two steps before this one, the exchange is included."""
        transport = self._transport

        def pieces(region: int) -> Iterator[Real]:
            for planes, carriers in self._carriers(state, fields, self._regions[region]):
                present = fields[: self._n_field, planes]
                channels = [-2 * transport.correlation(carriers, present, planes).imag]
                if past:
                    particles = [s.particles[region, ..., planes, :, :] for s in past]
                    particles.append(carriers[:, _PARTICLES])
                    history = [*(s.fields[:, planes] for s in past), present]
                    channels.append(transport.exchange(particles, history, planes))
                yield np.concatenate(channels, axis=1)

        scale = transport.normalisation(fields)[: 3 + bool(past)]
        return Fluxes(*(scale * sum(pieces(region)) for region in range(len(self._regions))))

    def flux_harmonics(self, state: State, fields: Complex) -> Complex:
        """(field, channel, species, n, l): harmonic l of the flux's profile across the box."""
        transport = self._transport

        def correlation(distance: int) -> Complex:
            pieces = self._carriers(state, fields, transport.shifted(distance))
            sums = [transport.correlation(c, fields[: self._n_field, j], j) for j, c in pieces]
            return np.asarray(sum(sums))

        scale = 1j * transport.normalisation(fields)[:3]
        reach = self._model.case.integer("N_GLOBAL")
        at = {distance: correlation(distance) for distance in range(-reach, reach + 1)}
        return np.stack([scale * (at[d] - at[-d].conj()) for d in range(reach + 1)], axis=-1)

    def fluid_moments(self, state: State, fields: Complex, planes: range) -> Complex:
        """(moment, species, θ, n, p): density, energy and parallel flux on the given planes."""
        transport = self._transport
        pieces = [
            transport.fluid_moments(
                self._backend.project(state, fields, transport.whole_box, plane),
                fields[PHI, plane],
                plane,
            )
            for plane in (slice(j, j + 1) for j in planes)
        ]
        return np.concatenate(pieces, axis=2)

    def _carriers(
        self, state: State, fields: Complex, projections: Projections
    ) -> Iterator[tuple[slice, Complex]]:
        grid = self._model.grid
        count = max(1, _POINTS_PER_PIECE // grid.n_modes)
        for first in range(0, grid.n_theta, count):
            planes = slice(first, first + count)
            projected = self._backend.project(state, fields, projections, planes)
            yield planes, self._transport.carriers(projected, planes)
