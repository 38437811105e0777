"""What the solver asks of a backend: a few coarse operations on one block of the state.

A state is opaque, so a backend chooses its layout and the memory that it lives in. Sums cover the
block alone, and no operation communicates; adding up blocks and filling halos is left to the
caller. Fields are arrays of shape (row, stored plane, n, p), as `FieldSolver` returns them.
"""

from collections.abc import Sequence
from typing import ClassVar, Protocol, TypeVar

from gyroweave.backends.block import Block, Part
from gyroweave.backends.timers import Timers
from gyroweave.model import Model
from gyroweave.model.arrays import Complex
from gyroweave.model.collisions.propagators import Propagator
from gyroweave.model.transport import Projections

State = TypeVar("State")


class Backend(Protocol[State]):
    name: ClassVar[str]
    block: Block
    timers: Timers

    def __init__(self, block: Block, threads: int = 1) -> None: ...

    @property
    def description(self) -> str:
        """For people, such as "cpu (avx2, 2 threads)"."""

    @staticmethod
    def memory_needed(model: Model, states: int, threads: int) -> dict[str, int]:
        """Bytes by purpose for the whole grid, without the collision propagators."""

    def new_state(self) -> State:
        """A state of zeros."""

    def read(self, state: State, part: Part) -> Complex:
        """A copy of a piece. Output goes piece by piece, so nothing holds the state twice."""

    def write(self, state: State, part: Part, values: Complex) -> None:
        """Set a piece from values that broadcast to its shape."""

    def moments(self, state: State) -> Complex:
        """(row, plane, n, p): the block's share of the input of `FieldSolver.solve`."""

    def stage(
        self,
        out: State,
        terms: Sequence[tuple[float, State]],
        weight: float,
        state: State,
        fields: Complex,
    ) -> None:
        """out = Σ cᵢ xᵢ + weight · R(state, fields). `out` may be an xᵢ, but not `state`."""

    def set_propagator(self, propagator: Propagator) -> None:
        """Take over the collision step of one plane. May be called from several threads."""

    def collide(self, state: State, fields: Complex) -> None:
        """The implicit step, in place. The block must hold all velocities."""

    def norm(self, terms: Sequence[tuple[float, State]]) -> float:
        """The sum of the moduli of all elements of Σ cᵢ xᵢ."""

    def project(
        self, state: State, fields: Complex, projections: Projections, planes: slice
    ) -> Complex:
        """(projection, species, plane, n, p): the block's share of weighted sums of H."""


def collide_through_copy(
    backend: Backend[State], propagator: Propagator, state: State, fields: Complex
) -> None:
    """The implicit step on one plane in NumPy, which is how any backend runs the dense fallback."""
    model, plane = backend.block.model, propagator.operator.plane
    slot = backend.block.planes.index(plane)
    piece = backend.read(state, Part.plane(slot))
    h = piece.reshape(model.grid.n_velocity, -1)
    big_h = model.gyroaverage.non_adiabatic(plane, h, fields[:, slot].reshape(len(fields), -1))
    backend.write(state, Part.plane(slot), (h + propagator.increment(big_h)).reshape(piece.shape))
