"""The share of the state that one backend holds."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gyroweave.model import Model
from gyroweave.model.arrays import Index


@dataclass(frozen=True)
class Block:
    """A range of pairs times a range of θ planes, with every (n, p).

    A pair is the two velocities ±ξ, and pairs are numbered by (species, energy, |ξ| rising).
    A block also stores the planes that its stencils reach, and its owner keeps those up to date.
    """

    model: Model
    pairs: range
    planes: range

    @classmethod
    def whole(cls, model: Model) -> "Block":
        return cls(model, range(model.grid.n_velocity // 2), range(model.grid.n_theta))

    @cached_property
    def pair_velocities(self) -> Index:
        """(pair, sign): the indices of +ξ and −ξ among all velocities."""
        half = self.model.grid.n_xi // 2
        speed, pitch = np.divmod(np.array(self.pairs), half)
        first_positive = (2 * speed + 1) * half
        return np.stack([first_positive + pitch, first_positive - 1 - pitch], axis=1)

    @cached_property
    def velocities(self) -> Index:
        """The block's velocities, in rising order."""
        return np.sort(self.pair_velocities, axis=None)

    @property
    def _reach(self) -> range:
        half_width = self.model.linear.half_width
        return range(self.planes.start - half_width, self.planes.stop + half_width)

    @cached_property
    def stored_planes(self) -> list[int]:
        """The block's own planes, and then its halo."""
        reached = {j % self.model.grid.n_theta for j in self._reach}
        return [*self.planes, *sorted(reached - set(self.planes))]

    @cached_property
    def neighbours(self) -> Index:
        """For each θ that the stencils reach, in order: its stored plane and its turns past ±π."""
        slot = {plane: index for index, plane in enumerate(self.stored_planes)}
        turns_and_planes = (divmod(j, self.model.grid.n_theta) for j in self._reach)
        return np.array([(slot[plane], turns) for turns, plane in turns_and_planes])


def _everything() -> slice:
    return slice(None)


@dataclass(frozen=True)
class Part:
    """A piece of a block, of shape (plane, velocity, n, p). Indices count within the block."""

    planes: slice = field(default_factory=_everything)
    velocities: slice | Index = field(default_factory=_everything)
    harmonics: slice = field(default_factory=_everything)

    @classmethod
    def plane(cls, slot: int) -> "Part":
        return cls(planes=slice(slot, slot + 1))
