"""A survey's flows, graded. This is all that the diagnosis knows: a topology and rates.

A flow is no faster than the slowest part that it crosses. So one fast flow clears all of its
parts, while a slow one accuses them only if it is still slow when measured alone.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gyroweave.fabric.survey.inference import infer_switches
from gyroweave.fabric.survey.parts import crossed
from gyroweave.fabric.survey.record import LOOPBACK, RETEST, Flows, Limits, Survey
from gyroweave.fabric.survey.schedule import STAGES, Pair
from gyroweave.fabric.survey.topology import NONE, Floats, Ints, Mask

_LEAST_LOSS = 0.01  # of TCP segments; a busy host sends a few again without any being lost
_ERRATIC = 0.6  # mean over best, below which a transport without counters is taken to lose packets
_LOOPBACK_MARGIN = 0.5  # memory is shared with all else on a node, so it varies more than a link


@dataclass(frozen=True)
class Grades:
    slow: Mask  # below the threshold, or lossy
    fast: Mask  # well above it, so that noise cannot clear a part that is just below
    lossy: Mask


@dataclass(frozen=True)
class Retest:
    """All measurements of one flow alone. It is slow only if it was slow each time."""

    times: int
    best: float
    mean: float
    resent: float
    slow: bool
    fast: bool
    lossy: bool
    parts: tuple[int, ...]


class Evidence:
    def __init__(self, survey: Survey, limits: Limits) -> None:
        self.survey, self.limits = survey, limits
        self.rails = survey.topology.rails
        self.parallel = survey.flows(*STAGES)
        self.alone = survey.flows(RETEST)
        self.peers = _peer_rates(self.parallel, self.rails, limits.threshold)
        reference = np.full(self.rails, limits.reference or np.nan)
        # A rail that misses the reference as a whole is one finding, and hides no other.
        self.below_reference = (self.peers > 0) & (self.peers < limits.threshold * reference)
        self.expected = np.where(np.isnan(reference) | self.below_reference, self.peers, reference)
        counted = self.parallel.resent[~np.isnan(self.parallel.resent)]
        usual = float(np.quantile(counted, 0.25)) if len(counted) else 0.0
        self.loss_limit = _LEAST_LOSS + 4 * usual
        self.grades = self.grade(self.parallel)
        self.topology = survey.topology
        if not self.topology.wiring.attached:
            both = Flows.join([self.parallel, self.alone])
            self.topology = infer_switches(
                self.topology, both.source, both.target, self.grade(both).slow
            )
        self.crossed = crossed(self.topology, self.parallel.source, self.parallel.target)
        self.fast_in_parallel = _distinct(self.crossed[self.grades.fast])
        self.retests = self.summarise(self.alone)
        self.fast_alone = {p for test in self.retests.values() if test.fast for p in test.parts}

    def cut(self, ports: Ints) -> Floats:
        return self.limits.threshold * self.expected[ports % self.rails]

    def grade(self, flows: Flows) -> Grades:
        cut = self.cut(flows.source)
        erratic = np.isnan(flows.resent) & (flows.mean < np.minimum(cut, _ERRATIC * flows.best))
        lossy = (flows.resent > self.loss_limit) | erratic
        slow = (flows.best < cut) | (flows.best == 0) | lossy
        fast = ~slow & (flows.best >= (cut + self.peers[flows.source % self.rails]) / 2)
        return Grades(slow, fast, lossy)

    def summarise(self, flows: Flows) -> dict[Pair, Retest]:
        rows: dict[Pair, list[int]] = defaultdict(list)
        for row, pair in enumerate(zip(flows.source.tolist(), flows.target.tolist(), strict=True)):
            rows[pair].append(row)
        grades = self.grade(flows)
        slow, fast, lossy = (mask.tolist() for mask in vars(grades).values())
        best, mean, resent = (x.tolist() for x in (flows.best, flows.mean, flows.resent))
        parts = crossed(self.topology, flows.source, flows.target).tolist()
        return {
            pair: Retest(
                times=len(own),
                best=max(best[row] for row in own),
                mean=sum(mean[row] for row in own) / len(own),
                resent=sum(resent[row] for row in own) / len(own),
                slow=all(slow[row] for row in own),
                fast=any(fast[row] for row in own),
                lossy=any(lossy[row] for row in own),
                parts=tuple(part for part in parts[own[0]] if part != NONE),
            )
            for pair, own in rows.items()
        }

    def proven(self, part: int) -> bool:
        return part in self.fast_in_parallel or part in self.fast_alone

    @cached_property
    def unproven(self) -> list[int]:
        """The parts that have carried a slow flow and never a fast one."""
        accused = _distinct(self.crossed[self.grades.slow])
        return sorted(accused - self.fast_in_parallel - self.fast_alone)

    @cached_property
    def retested(self) -> Mask:
        """Which of the parallel flows have also been measured alone."""
        return self.parallel.among(self.alone)


def _distinct(parts: Ints) -> set[int]:
    """By sorting, which is ten times quicker on these numbers than np.unique's hashing."""
    ordered = np.sort(parts, axis=None)
    return set(ordered[np.diff(ordered, prepend=NONE) > 0].tolist())


def _peer_rates(flows: Flows, rails: int, threshold: float) -> Floats:
    """For each rail, the median rate of the flows that are near what a typical port can do.

    The plain median will not do: behind one slow uplink, most flows are slow.
    """
    rates = np.zeros(rails)
    for rail in range(rails):
        own = flows[(flows.source % rails == rail) & (flows.best > 0)]
        if len(own):
            top = np.zeros(own.source.max() + 1)
            np.maximum.at(top, own.source, own.best)
            typical = np.quantile(top[top > 0], 0.75, method="lower")
            rates[rail] = np.median(own.best[own.best >= min(threshold, 0.7) * typical])
    return rates


def slow_loopbacks(survey: Survey, limits: Limits) -> tuple[dict[int, float], float]:
    """The ports whose best loopback is far below the median of all, and that median."""
    flows = survey.flows(LOOPBACK)
    best = np.full(survey.topology.ports, np.nan)
    np.fmax.at(best, flows.source, flows.best)
    usual = float(np.nanmedian(best)) if len(flows) else 0.0
    slow = np.flatnonzero(best < _LOOPBACK_MARGIN * limits.threshold * usual)
    return {port: float(best[port]) for port in slow.tolist()}, usual
