"""Builds the propagator of each plane: factored if it passes its self-check, else dense."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from gyroweave.model.collisions.dense import DensePropagator
from gyroweave.model.collisions.factored import FactoredPropagator
from gyroweave.model.collisions.operator import CollisionOperator, PlaneOperator
from gyroweave.model.collisions.resolvent import (
    ACCEPTABLE_ERROR,
    TARGET_ERROR,
    Resolvent,
    choose_tier,
    factorise,
    mirrored,
)
from gyroweave.model.threads import map_in_threads

Propagator: TypeAlias = FactoredPropagator | DensePropagator

ACCEPTABLE_RESIDUAL = 1e-8


def factor_planes(
    collisions: CollisionOperator,
    planes: Sequence[int],
    receive: Callable[[FactoredPropagator], None],
    threads: int = 1,
) -> list[PlaneOperator]:
    """Pass each plane's propagator to `receive`, and return the planes that need a dense one.

    The propagators are handed over as they are made, so that they are never all held twice.
    """
    if collisions.dense:
        return [collisions.on_plane(plane) for plane in planes]
    n_theta = collisions.model.grid.n_theta
    mirror_pairs: dict[int, list[int]] = {}
    for plane in planes:
        mirror_pairs.setdefault(min(plane, n_theta - plane), []).append(plane)

    def factor_pair(pair: list[int]) -> list[PlaneOperator]:
        failed, propagator = [], None
        for plane in pair:
            operator = collisions.on_plane(plane)
            propagator = _checked_propagator(operator, propagator.resolvents if propagator else [])
            if propagator is None:
                failed.append(operator)
            else:
                receive(propagator)
        return failed

    failures = map_in_threads(factor_pair, mirror_pairs.values(), threads)
    return [operator for pair in failures for operator in pair]


def _checked_propagator(
    operator: PlaneOperator, opposite: list[Resolvent]
) -> FactoredPropagator | None:
    largest_s = float(operator.s.max())
    resolvents = []
    try:
        for index, species in enumerate(operator.species):
            image = mirrored(opposite[index], species) if opposite else None
            resolvent, error = choose_tier(image, largest_s) if image else (None, np.inf)
            if resolvent is None or error > TARGET_ERROR:
                unchecked = factorise(species, operator.model.velocity.weight)
                resolvent, error = choose_tier(unchecked, largest_s)
            if error > ACCEPTABLE_ERROR:
                return None
            resolvents.append(resolvent)
        propagator = FactoredPropagator(operator, resolvents)
    except np.linalg.LinAlgError:
        return None
    return propagator if propagator.residual() <= ACCEPTABLE_RESIDUAL else None
