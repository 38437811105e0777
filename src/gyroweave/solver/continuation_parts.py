"""Between a `Continuation` of the whole grid and those of the ranks' blocks."""

from typing import Any

import numpy as np

from gyroweave.backends import Block
from gyroweave.model.arrays import Complex
from gyroweave.parallel.domain import Domain, first_holder_of
from gyroweave.solver.continuation import BY_VELOCITY, THETA_AXIS, Continuation

_BY_SPECIES = "snapshot_particles"  # each species is on its first holder, and zero elsewhere


def joined(local: Continuation, domain: Domain[Any]) -> Continuation:
    """Whole on the leader alone."""
    if domain.team.size == 1:
        return local

    def whole(name: str, array: Complex) -> Complex:
        if name in BY_VELOCITY or name == _BY_SPECIES:
            return domain.assembly.whole_shares(array, by_velocity=name in BY_VELOCITY)
        return domain.assembly.whole_field(array)

    return Continuation(local.scalars, {name: whole(name, a) for name, a in local.arrays.items()})


def own_part(whole: Continuation, domain: Domain[Any]) -> Continuation:
    """This rank's part of the leader's."""
    if domain.team.size == 1:
        return whole

    def cut(name: str, array: Complex, block: Block) -> Complex:
        planes = block.planes if name.startswith("snapshot") else block.stored_planes
        part = np.take(
            array[block.velocities] if name in BY_VELOCITY else array, planes, THETA_AXIS
        )
        return part * first_holder_of(block)[:, None, None, None] if name == _BY_SPECIES else part

    return domain.assembly.deal(
        lambda block: Continuation(
            whole.scalars, {name: cut(name, array, block) for name, array in whole.arrays.items()}
        )
    )
