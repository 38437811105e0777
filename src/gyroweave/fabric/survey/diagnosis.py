"""The verdict on a survey, in plain words."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from statistics import median

import numpy as np

from gyroweave.fabric.survey import parts
from gyroweave.fabric.survey.crowding import Crowded, crowded_parts
from gyroweave.fabric.survey.culprits import Culprit, Explanation, explain, explained, loses_packets
from gyroweave.fabric.survey.evidence import Evidence, Retest, slow_loopbacks
from gyroweave.fabric.survey.hostlist import compress, natural_order
from gyroweave.fabric.survey.inference import ORIGIN
from gyroweave.fabric.survey.parts import Kind
from gyroweave.fabric.survey.record import Limits, Preflight, Survey
from gyroweave.fabric.survey.schedule import Pair
from gyroweave.fabric.survey.topology import Topology
from gyroweave.fabric.survey.units import format_rate

KINDS = ("unreachable", "node", "direction", "loss", "uplink", "path", "oversubscribed")
_ALL_NICS = "all NICs"


@dataclass(frozen=True)
class Fault:
    kind: str
    hosts: tuple[str, ...]
    where: str
    measured: float  # bytes per second
    expected: float
    finding: str  # what is wrong there, without the figures
    direction: str = "both"  # or "send" or "receive", seen from the first host or switch named
    retested: bool = True

    def __str__(self) -> str:
        figures = f": {format_rate(self.measured)} where {format_rate(self.expected)} is expected"
        caveat = "" if self.retested else " (not retested alone)"
        return f"{self.where} {self.finding}{figures if self.expected else ''}{caveat}"


@dataclass(frozen=True)
class Verdict:
    topology: Topology  # with inferred switches, if it was given none
    limits: Limits
    faults: list[Fault]
    healthy_hosts: list[str]
    expected: list[float]  # on each rail
    preflights: list[Preflight]
    problems: list[str]  # checks that could not be made
    notes: list[str]

    @property
    def passed(self) -> bool:
        return not self.faults and not self.problems

    @property
    def excluded_hosts(self) -> list[str]:
        healthy = set(self.healthy_hosts)
        return [host for host in self.topology.hosts if host not in healthy]

    @property
    def headline(self) -> str:
        count = len(self.faults)
        found = f"{count} fault{'s' * (count > 1)}" if count else "No fault"
        tally = f"{len(self.healthy_hosts):,} of {len(self.topology.hosts):,} hosts passed"
        return f"{found}{', but the survey is incomplete' if self.problems else ''}; {tally}."

    def as_json(self) -> dict[str, object]:
        return {
            "passed": self.passed,
            "faults": [asdict(fault) | {"text": str(fault)} for fault in self.faults],
            "healthy_hosts": self.healthy_hosts,
            "excluded_hosts": self.excluded_hosts,
            "expected": dict(zip(self.topology.nics, self.expected, strict=True)),
            "preflights": [
                asdict(preflight) | {"bytes_per_second": preflight.bytes_per_second}
                for preflight in self.preflights
            ],
            "problems": self.problems,
            "notes": self.notes,
        }


def diagnose(survey: Survey, limits: Limits | None = None) -> Verdict:
    """By the limits that the survey ran with, unless others are given."""
    evidence = Evidence(survey, limits or survey.limits)
    found = explain(evidence, final=True)
    grouped: dict[int, list[Culprit]] = defaultdict(list)
    for culprit in found.culprits:
        grouped[parts.either_way(culprit.part)].append(culprit)
    of_ports = [
        *_unreachable(evidence),
        *(_port_fault(evidence, own) for part, own in grouped.items() if parts.is_port(part)),
    ]
    faults = [
        *_by_host(evidence.topology, of_ports),
        *_loopback_faults(evidence, {fault.hosts[0] for fault in of_ports}),
        *_below_reference(evidence),
        *(_link_fault(evidence, p, own) for p, own in grouped.items() if not parts.is_port(p)),
        *_path_faults(evidence, found),
        *(_crowded_fault(evidence.topology, one) for one in crowded_parts(evidence, found)),
    ]
    faults.sort(key=lambda fault: (KINDS.index(fault.kind), natural_order(fault.where.split()[0])))
    unmeasured = _unmeasured(evidence)
    failed = {host for fault in faults if fault.kind != "oversubscribed" for host in fault.hosts}
    failed |= set(survey.topology.hosts if survey.interrupted else unmeasured)
    return Verdict(
        evidence.topology,
        evidence.limits,
        faults,
        [host for host in survey.topology.hosts if host not in failed],
        [evidence.limits.reference or float(rate) for rate in evidence.expected],
        survey.preflights,
        list(_problems(survey, unmeasured)),
        list(_notes(evidence, found)),
    )


def _expected(evidence: Evidence, port: int) -> float:
    return float(evidence.expected[port % evidence.rails])


def _unreachable(evidence: Evidence) -> Iterator[Fault]:
    topology = evidence.topology
    for port, reason in sorted(evidence.survey.unreachable.items()):
        hosts, where = topology.host_names([port]), topology.port_name(port)
        finding = f"is unreachable ({reason})"
        yield Fault("unreachable", hosts, where, 0.0, _expected(evidence, port), finding)


def _measured(tests: Iterable[Retest], *, lossy: bool) -> float:
    return median(test.mean if lossy else test.best for test in tests)


def _loss(tests: Iterable[Retest]) -> str:
    counted = [test.resent for test in tests if not np.isnan(test.resent)]
    if counted:
        return f"loses packets ({median(counted):.1%} of TCP segments are sent again)"
    return "seems to lose packets (it stalls between transfers at a higher rate)"


def _port_fault(evidence: Evidence, culprits: list[Culprit]) -> Fault:
    side, port, _ = parts.unpack(culprits[0].part)
    lossy = [culprit for culprit in culprits if loses_packets(evidence, culprit.flows)]
    # A link that is narrow both ways often drops packets one way.
    lossy = lossy if lossy and all(map(_may_be_loss, culprits)) else []
    tests = [test for culprit in lossy or culprits for test in culprit.flows.values()]
    measured, direction = _measured(tests, lossy=bool(lossy)), "both"
    if not any(test.best for test in tests):
        kind, finding = "unreachable", "answers, but no transfer with it finishes"
    elif lossy:
        kind, finding = "loss", _loss(tests)
    elif len(culprits) > 1 or not evidence.proven(parts.opposite(culprits[0].part)):
        kind, finding = "node", "is slow in both directions"
    else:
        kind, direction = "direction", side.name.lower()
        good = "receives" if side == Kind.SEND else "sends"
        finding = f"{direction}s slowly, though it {good} at full rate"
    topology = evidence.topology
    return Fault(
        kind,
        topology.host_names([port]),
        topology.port_name(port),
        measured,
        _expected(evidence, port),
        finding,
        direction,
        any(culprit.retested for culprit in culprits),
    )


def _may_be_loss(culprit: Culprit) -> bool:
    tests = culprit.flows.values()
    return any(test.lossy or test.mean < 0.8 * test.best for test in tests)


def _by_host(topology: Topology, faults: list[Fault]) -> Iterator[Fault]:
    """One fault for the NICs of a host that have the same trouble."""
    alike: dict[object, list[Fault]] = defaultdict(list)
    for fault in faults:
        alike[fault.hosts, fault.kind, fault.direction].append(fault)
    for own in alike.values():
        host = own[0].hosts[0]
        nics = ",".join(sorted(fault.where.removeprefix(f"{host}:") for fault in own))
        where = f"{host} ({_ALL_NICS})" if len(own) == topology.rails else f"{host}:{nics}"
        measured = median(fault.measured for fault in own)
        yield replace(own[0], where=where, measured=measured) if len(own) > 1 else own[0]


def _loopback_faults(evidence: Evidence, named: set[str]) -> Iterator[Fault]:
    slow, usual = slow_loopbacks(evidence.survey, evidence.limits)
    rates = {evidence.topology.host_names([port])[0]: rate for port, rate in slow.items()}
    for host, rate in rates.items():
        if host not in named:
            finding = "is slow in loopback, which points to its memory or processors"
            yield Fault("node", (host,), host, rate, usual, finding)


def _below_reference(evidence: Evidence) -> Iterator[Fault]:
    topology, reference = evidence.topology, evidence.limits.reference or 0.0
    for rail in np.flatnonzero(evidence.below_reference).tolist():
        flows = evidence.parallel
        passing = flows.source[flows.best >= evidence.limits.threshold * reference]
        ports = np.setdiff1d(np.arange(rail, topology.ports, topology.rails), passing)
        nic = topology.nics[rail]
        where = f"the typical {nic}" if nic else "the typical host"
        rate = float(evidence.peers[rail])
        yield Fault(
            "node", topology.host_names(ports), where, rate, reference, "misses the reference"
        )


def _describe(topology: Topology, part: int) -> tuple[str, tuple[str, ...]]:
    """A link or uplink in words, and the hosts that it cuts off from the rest."""

    def name(switch: int) -> str:
        if topology.wiring.origin != ORIGIN:
            return topology.switches[switch]
        return f"the switch of {compress(topology.host_names(topology.beneath[switch]))}"

    kind, first, second = parts.unpack(part)
    if kind != Kind.LINK:
        return f"the uplink of {name(first)}", topology.host_names(topology.beneath[first])
    where = f"the link between {name(first)} and {name(second)}"
    if not parts.is_only_link(topology, part):
        return where, ()
    return where, topology.host_names(
        min(topology.beneath[second], topology.beneath[first], key=len)
    )


def _link_fault(evidence: Evidence, part: int, culprits: list[Culprit]) -> Fault:
    where, hosts = _describe(evidence.topology, part)
    flows = {pair: test for culprit in culprits for pair, test in culprit.flows.items()}
    lossy = loses_packets(evidence, flows)
    finding = _loss(flows.values()) if lossy else "is slow even for one pair at a time"
    direction = "both"
    if any(culprit.partial for culprit in culprits):
        finding += ", on some of its routes"
    elif len(culprits) == 1:
        direction = "send" if culprits[0].part == part else "receive"
        finding += ", outward only" if direction == "send" else ", inward only"
    measured = _measured(flows.values(), lossy=lossy)
    expected = _expected(evidence, next(iter(flows))[0])
    return Fault(
        "loss" if lossy else "uplink", hosts, where, measured, expected, finding, direction
    )


def _path_faults(evidence: Evidence, found: Explanation) -> Iterator[Fault]:
    topology = evidence.topology
    between: dict[tuple[str, ...], dict[Pair, Retest]] = defaultdict(dict)
    for pair, test in found.paths.items():
        between[topology.host_names(pair)][pair] = test
    for hosts, flows in between.items():
        source, target = min(flows)
        both = (target, source) in flows
        one_rail = len({port % topology.rails for port, _ in flows}) == 1
        a, b = map(topology.port_name, (source, target)) if one_rail else hosts
        where = f"the path between {a} and {b}" if both else f"the path from {a} to {b}"
        measured = _measured(flows.values(), lossy=False)
        lossy = measured >= evidence.cut(np.array([source]))[0]
        finding = "is slow" if measured else "carries nothing"
        yield Fault(
            "loss" if lossy else "path",
            hosts if both else tuple(topology.host_names([port])[0] for port in (source, target)),
            where,
            _measured(flows.values(), lossy=lossy),
            _expected(evidence, source),
            f"{_loss(flows.values()) if lossy else finding}, though its ends are sound",
            "both" if both else "send",
        )


def _crowded_fault(topology: Topology, crowded: Crowded) -> Fault:
    where, hosts = _describe(topology, crowded.part)
    finding = (
        "is oversubscribed: one pair at a time has the full rate, but pairs that share it do not"
    )
    return Fault("oversubscribed", hosts, where, crowded.rate, crowded.expected, finding)


def _unmeasured(evidence: Evidence) -> tuple[str, ...]:
    waiting = evidence.survey.alive()
    waiting[evidence.parallel.source] = waiting[evidence.alone.source] = False
    return evidence.topology.host_names(np.flatnonzero(waiting))


def _problems(survey: Survey, unmeasured: tuple[str, ...]) -> Iterator[str]:
    if survey.interrupted:
        yield f"The survey stopped early, so no host passes: {survey.interrupted}"
    elif unmeasured:
        yield f"No pair was measured with {compress(unmeasured)}."
    for preflight in survey.preflights:
        if preflight.failure:
            on = f" on {preflight.nic}" if preflight.nic else ""
            yield f"The all-to-all among {preflight.hosts:,} hosts{on} {preflight.failure}."


def _notes(evidence: Evidence, found: Explanation) -> Iterator[str]:
    rows = evidence.grades.slow & ~evidence.retested
    left = np.count_nonzero(~explained(evidence, found, evidence.crossed[rows]))
    if left := left + len(found.unconfirmed):
        yield f"{left:,} slow flows have no known cause, and too few retests for a verdict."
    if len(evidence.topology.hosts) < 3 and evidence.limits.reference is None:
        yield "Two hosts have no peers to be compared with; give a reference to judge their rate."
