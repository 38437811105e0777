"""Fluxes and moments of a state, gathered a few planes at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, cast

import numpy as np

from gyroweave.backends.protocol import Backend, DeviceBackend, State
from gyroweave.model.arrays import Complex, Real
from gyroweave.model.gyroaverage import PHI
from gyroweave.model.ranges import as_slice
from gyroweave.model.transport import Channel, Projections, Transport
from gyroweave.parallel.domain import Domain
from gyroweave.parallel.layout import Layout
from gyroweave.parallel.team import Team

SPECIES_AXIS = -4  # of a snapshot's particles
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
    """What the energy exchange needs of a past step, on a block's own planes."""

    particles: Complex  # their carriers: (region, field, 1, species, θ, n, p)
    fields: Complex


class Diagnostics(Generic[State]):
    """Each rank works on its own block, and the results are whole on the leader alone."""

    def __init__(self, backend: Backend[State] | Domain[State]) -> None:
        source = backend
        if not isinstance(source, Domain):
            source = Domain(Team(), Layout.whole(source.block.model.grid), source, threads=1)
        self._domain, self._backend, self._model = source, source.backend, source.block.model
        backend = self._backend
        self._transport = Transport(self._model, backend.arrays, backend.to_host)
        on_device = isinstance(backend, DeviceBackend)
        self._project = cast(DeviceBackend, backend).project_here if on_device else backend.project
        self._n_field = self._model.gyroaverage.n_field
        self._regions = (self._transport.whole_box, self._transport.centre_of_box)

    def snapshot(self, state: State, fields: Complex) -> Snapshot:
        present = self._on_host(fields).copy()
        shape = (len(self._regions), self._n_field, 1, self._model.grid.n_species)
        particles = np.empty((*shape, *present.shape[1:]), dtype=complex)
        for region, projections in enumerate(self._regions):
            for slots, _, carriers in self._carriers(state, fields, projections):
                particles[region, ..., slots, :, :] = self._backend.to_host(carriers[:, _PARTICLES])
        # Whole sums are what a checkpoint keeps, so a continued run gets the same digits.
        self._domain.sum_by_species(particles, SPECIES_AXIS)
        return Snapshot(particles, present)

    def fluxes(self, state: State, fields: Complex, past: Sequence[Snapshot]) -> Fluxes:
        """If `past` has the two steps before this one, the exchange is included."""
        transport, present, put = self._transport, self._own(fields), self._backend.arrays.asarray

        def pieces(region: int) -> Iterator[Real]:
            for slots, planes, carriers in self._carriers(state, fields, self._regions[region]):
                channels = [-2 * transport.correlation(carriers, present[:, slots], planes).imag]
                if past:
                    particles = [put(s.particles[region, ..., slots, :, :]) for s in past]
                    particles.append(carriers[:, _PARTICLES])
                    history = [*(put(s.fields[:, slots]) for s in past), present[:, slots]]
                    channels.append(transport.exchange(particles, history, planes))
                yield np.concatenate(channels, axis=1)

        shares = np.array([sum(pieces(region)) for region in range(len(self._regions))])
        total = self._domain.assembly.total(shares)
        return Fluxes(*(self._normalisation(present)[: 3 + bool(past)] * total).real)

    def flux_harmonics(self, state: State, fields: Complex) -> Complex:
        """(field, channel, species, n, l): harmonic l of the flux's profile across the box."""
        transport, present = self._transport, self._own(fields)

        def correlation(distance: int) -> Complex:
            pieces = self._carriers(state, fields, transport.shifted(distance))
            sums = [transport.correlation(c, present[:, slots], j) for slots, j, c in pieces]
            return self._domain.assembly.total(np.asarray(sum(sums)))

        scale = 1j * self._normalisation(present)[:3]
        reach = self._model.case.integer("N_GLOBAL")
        at = {distance: correlation(distance) for distance in range(-reach, reach + 1)}
        return np.stack([scale * (at[d] - at[-d].conj()) for d in range(reach + 1)], axis=-1)

    def fluid_moments(self, state: State, fields: Complex, planes: range) -> Complex:
        """(moment, species, θ, n, p): density, energy and parallel flux on the given planes."""
        transport, assembly, own = (
            self._transport,
            self._domain.assembly,
            self._backend.block.planes,
        )
        phi = assembly.whole_field(self._on_host(fields)[PHI])
        pieces = []
        for j in planes:
            share = np.zeros((), dtype=complex)
            if j in own:
                slot = slice(own.index(j), own.index(j) + 1)
                share = self._backend.project(state, fields, transport.whole_box, slot)[:3]
            projected = assembly.total(share)
            if self._domain.team.leads:
                pieces.append(transport.fluid_moments(projected, phi[j : j + 1], slice(j, j + 1)))
        return np.concatenate(pieces, axis=2) if self._domain.team.leads else phi

    def _own(self, fields: Complex) -> Complex:
        return fields[: self._n_field, : len(self._backend.block.planes)]

    def _on_host(self, fields: Complex) -> Complex:
        return self._backend.to_host(self._own(fields))

    def _normalisation(self, present: Complex) -> Real:
        """Only the weights of a linear run depend on the fields."""
        if self._model.case.nonlinear:
            return self._transport.normalisation(present)
        phi = self._domain.assembly.whole_field(self._backend.to_host(present[: PHI + 1]))
        return self._transport.normalisation(phi) if self._domain.team.leads else np.ones(1)

    def _carriers(
        self, state: State, fields: Complex, projections: Projections
    ) -> Iterator[tuple[slice, slice, Complex]]:
        """A few planes at a time: where they are in the block and in the grid, and their values."""
        planes = self._backend.block.planes
        count = max(1, _POINTS_PER_PIECE // self._model.grid.n_modes)
        for first in range(0, len(planes), count):
            slots = slice(first, first + count)
            projected = self._project(state, fields, projections, slots)
            indices = as_slice(planes[slots])
            yield slots, indices, self._transport.carriers(projected, indices)
