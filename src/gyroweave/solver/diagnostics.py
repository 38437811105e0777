"""Fluxes and moments of a state, gathered a few planes at a time."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic

import numpy as np

from gyroweave.backends.protocol import Backend, State
from gyroweave.model.arrays import Complex, Real
from gyroweave.model.gyroaverage import PHI
from gyroweave.model.transport import Channel, Transport

_POINTS_PER_PIECE = 1 << 13


@dataclass(frozen=True)
class Fluxes:
    """Gyro-Bohm fluxes, or quasilinear weights in a linear run.

    The axes are (field, channel, species, n). The channels are particles, energy, momentum and,
    with EXCH_FLAG=1, energy exchange.
    """

    harmonics: Complex  # of the radial profile, along one more axis
    central: Real  # the mean over the central 40% of the box

    @property
    def mean(self) -> Real:
        """The mean over the whole box."""
        return self.harmonics[..., 0].real

    @property
    def total(self) -> Real:
        """(channel, species): the mean, summed over fields and harmonics."""
        return np.asarray(self.mean.sum(axis=(0, 3)))


@dataclass(frozen=True)
class Snapshot:
    """What the energy exchange needs of a past step."""

    density: Complex  # (field, species, θ, n, p)
    fields: Complex


class Diagnostics(Generic[State]):
    def __init__(self, backend: Backend[State]) -> None:
        self._backend, self._model = backend, backend.block.model
        self._transport = Transport(self._model)
        self._n_field = self._model.gyroaverage.n_field

    def snapshot(self, state: State, fields: Complex) -> Snapshot:
        grid = self._model.grid
        density = np.empty((self._n_field, grid.n_species, *fields.shape[1:]), dtype=complex)
        for planes, carriers in self._carriers(state, fields):
            density[:, :, planes] = carriers[:, Channel.PARTICLES]
        return Snapshot(density, fields[: self._n_field].copy())

    def fluxes(self, state: State, fields: Complex, past: deque[Snapshot] | None) -> Fluxes:
        """With the two steps before this one in `past`, the exchange is included."""
        transport, pieces = self._transport, []
        for planes, carriers in self._carriers(state, fields):
            present = fields[: self._n_field, planes]
            sums = transport.flux_sums(carriers, present, planes)
            if past is not None:
                exchange = transport.exchange_sums(
                    [*(s.density[:, :, planes] for s in past), carriers[:, Channel.PARTICLES]],
                    [*(s.fields[:, planes] for s in past), present],
                    planes,
                )
                sums = np.concatenate([sums, exchange[:, None]], axis=1)
            pieces.append(sums)
        harmonics = transport.normalised(np.sum(pieces, axis=0), fields)
        return Fluxes(harmonics, transport.central(harmonics))

    def fluid_moments(self, state: State, fields: Complex, planes: range) -> Complex:
        """(moment, species, θ, n, p): density, energy and parallel flux on the given planes."""
        pieces = [
            self._transport.fluid_moments(self._project(state, fields, plane), fields[PHI, plane])
            for plane in (slice(j, j + 1) for j in planes)
        ]
        return np.concatenate(pieces, axis=2)

    def _project(self, state: State, fields: Complex, planes: slice) -> Complex:
        return self._backend.project(state, fields, self._transport.projections, planes)

    def _carriers(self, state: State, fields: Complex) -> Iterator[tuple[slice, Complex]]:
        grid = self._model.grid
        count = max(1, _POINTS_PER_PIECE // grid.n_modes)
        for first in range(0, grid.n_theta, count):
            planes = slice(first, first + count)
            yield planes, self._transport.carriers(self._project(state, fields, planes), planes)
