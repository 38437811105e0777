"""`Backend` on the C++ kernels."""

from collections.abc import Sequence
from time import perf_counter
from typing import ClassVar

import numpy as np

from gyroweave.backends.block import Block, Part
from gyroweave.backends.cpu.layout import Layout
from gyroweave.backends.cpu.native import chosen_instruction_set, load_kernels
from gyroweave.backends.cpu.tables import Tables
from gyroweave.backends.protocol import collide_through_copy
from gyroweave.backends.timers import Timers
from gyroweave.model import Model
from gyroweave.model.arrays import Complex, Real
from gyroweave.model.collisions.dense import DensePropagator
from gyroweave.model.collisions.propagators import Propagator
from gyroweave.model.transport import Projections

_COEFFICIENTS_PER_PAIR = 19


class CpuBackend:
    name: ClassVar[str] = "cpu"

    def __init__(self, block: Block, threads: int = 1, instruction_set: str | None = None) -> None:
        self.block, self.timers = block, Timers()
        self.threads = threads
        self.instruction_set = instruction_set or chosen_instruction_set()
        module = load_kernels(self.instruction_set)
        self._layout = Layout(block, module.LANES)
        self._kernels = module.Kernels(Tables(block, self._layout, threads), threads)
        self._dense: list[DensePropagator] = []
        model = block.model
        rows = model.gyroaverage.n_field + model.grid.n_species
        self._moments_shape = (rows, len(block.planes), *model.modes.shape)

    @property
    def description(self) -> str:
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        return f"{self.name} ({self.instruction_set}, {threads})"

    @staticmethod
    def memory_needed(model: Model, states: int, threads: int) -> dict[str, int]:
        grid = model.grid
        layout = Layout(Block.whole(model), load_kernels(chosen_instruction_set()).LANES)
        vector = 8 * layout.lanes
        # Rows of two gradients, padded by half and then by up to a fifth in each direction.
        transforms = model.has_bracket * 17 * grid.n_modes * vector
        collision_tile = (2 * grid.n_velocity + 10 * grid.n_energy * grid.n_xi) * vector
        coefficients = 2 * _COEFFICIENTS_PER_PAIR * grid.n_theta * layout.groups
        return {
            "state": states * 4 * layout.cells * vector,
            "gyroaverages": (2 * layout.cells + coefficients) * vector,
            "workspace": threads * (transforms + collision_tile),
        }

    def new_state(self) -> Real:
        return self._layout.allocate(2, 2)

    def read(self, state: Real, part: Part) -> Complex:
        group, sign, lane = self._layout.places[:, part.velocities]
        view = self._layout.view(state)[part.planes, :, part.harmonics]
        values = np.ascontiguousarray(view[:, group, :, :, sign, :, lane])
        return values.view(complex)[..., 0].swapaxes(0, 1)

    def write(self, state: Real, part: Part, values: Complex) -> None:
        group, sign, lane = self._layout.places[:, part.velocities]
        view = self._layout.view(state)[part.planes, :, part.harmonics]
        piece = np.broadcast_to(values, (len(view), group.size, *view.shape[2:4])).swapaxes(0, 1)
        view[:, group, :, :, sign, 0, lane] = piece.real
        view[:, group, :, :, sign, 1, lane] = piece.imag

    def moments(self, state: Real) -> Complex:
        out = np.empty(self._moments_shape, dtype=complex)
        self._kernels.moments(out, state)
        return out

    def stage(
        self,
        out: Real,
        terms: Sequence[tuple[float, Real]],
        weight: float,
        state: Real,
        fields: Complex,
    ) -> None:
        start = perf_counter()
        bracket_share = self._kernels.stage(out, terms, weight, state, fields)
        seconds = perf_counter() - start
        self.timers.seconds["linear"] += (1 - bracket_share) * seconds
        self.timers.seconds["bracket"] += bracket_share * seconds

    def set_propagator(self, propagator: Propagator) -> None:
        if isinstance(propagator, DensePropagator):
            self._dense.append(propagator)
        else:
            slot = self.block.planes.index(propagator.operator.plane)
            self._kernels.set_propagator(slot, propagator)

    def collide(self, state: Real, fields: Complex) -> None:
        self._kernels.collide(state, fields)
        for propagator in self._dense:
            collide_through_copy(self, propagator, state, fields)

    def norm(self, terms: Sequence[tuple[float, Real]]) -> float:
        return self._kernels.norm(terms)

    def project(
        self, state: Real, fields: Complex, projections: Projections, planes: slice
    ) -> Complex:
        model, count = self.block.model, len(projections.bessel)
        slots = range(len(self.block.planes))[planes]
        out = np.empty((count, model.grid.n_species, len(slots), *model.modes.shape), dtype=complex)
        weights = self._layout.spread(projections.weights.reshape(count, -1))
        bessel = np.array(projections.bessel, dtype=np.int64)
        self._kernels.project(
            out, state, fields, weights, bessel, projections.taps, slots.start, len(slots)
        )
        return out
