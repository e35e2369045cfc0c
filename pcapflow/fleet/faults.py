"""Decide which findings of different hosts tell of one fault, and which fault explains which."""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from pcapflow.fleet.hosts import in_order
from pcapflow.model.coverage import Coverage
from pcapflow.model.finding import Finding
from pcapflow.model.report import Report
from pcapflow.model.selection import whole_topic
from pcapflow.rules.catalog import rule_named
from pcapflow.verdict.causes import link_causes
from pcapflow.verdict.points import at_one_time

_LOOPBACK = re.compile(r"127\.\d+\.\d+\.\d+|\[?::1\b|localhost\b")


@dataclass(eq=False)
class Sighting:
    """One host's finding."""

    host: str
    finding: Finding
    coverage: Coverage | None
    cause: "Sighting | None" = None

    @cached_property
    def subjects(self) -> set[str]:
        return {self._own(whole_topic(name)) for name in self.finding.subjects}

    @cached_property
    def connections(self) -> set[str]:
        return set(map(self._own, self.finding.scope.connections))

    @cached_property
    def subscriptions(self) -> set[str]:
        return self.finding.scope.named_subscriptions

    def _own(self, name: str) -> str:
        """Each host has a loopback of its own."""
        return f"{name} at {self.host}" if _LOOPBACK.match(name) else name


@dataclass(eq=False)
class Fault:
    sightings: list[Sighting]  # the best informed first, and at most one of a host
    effects: list["Fault"] = field(default_factory=list)

    def with_effects(self) -> list["Fault"]:
        return [self, *(fault for effect in self.effects for fault in effect.with_effects())]


def faults(reports: dict[str, Report]) -> list[Fault]:
    """Those that no other explains."""
    sightings = _sightings(reports)
    fault_of = _grouped(sightings)
    every = list(dict.fromkeys(fault_of.values()))
    roots: list[Fault] = []
    for fault in every:
        fault.sightings.sort(key=_weakness)
        causes = (fault_of[one.cause] for one in fault.sightings if one.cause)
        cause = next((cause for cause in causes if cause not in fault.with_effects()), None)
        (cause.effects if cause else roots).append(fault)
    return roots


def _weakness(one: Sighting) -> tuple[int, int, int, tuple[list[str], str]]:
    return one.finding.severity.rank, one.finding.confidence.rank, -len(one.connections), in_order(one.host)


def _sightings(reports: dict[str, Report]) -> list[Sighting]:
    every: list[Sighting] = []
    for host, report in reports.items():
        own = {finding.id: Sighting(host, finding, report.coverage) for finding in report.findings}
        for one in own.values():
            one.cause = own.get(one.finding.caused_by or "")
        every += own.values()
    # One host may see the symptom, and only another its cause.
    numbered = [replace(one.finding, id=str(at), caused_by=None) for at, one in enumerate(every)]
    for one, linked in zip(every, link_causes(numbered), strict=True):
        if linked.caused_by and not one.cause:
            one.cause = every[int(linked.caused_by)]
    return every


def _grouped(sightings: list[Sighting]) -> dict[Sighting, Fault]:
    fault_of = {one: Fault([one]) for one in sightings}
    pairs = _candidates(sightings)
    # What a host tells apart stays apart, so the closest matches choose first.
    pairs.sort(key=lambda pair: (pair[0].connections.isdisjoint(pair[1].connections), -_likeness(*pair)))
    joined = True
    while joined:  # Symptoms join once their causes have.
        joined = False
        for one, other in pairs:
            ours, theirs = fault_of[one], fault_of[other]
            if ours is theirs or not _same(one, other, fault_of):
                continue
            if {s.host for s in ours.sightings}.isdisjoint(s.host for s in theirs.sightings):
                ours.sightings += theirs.sightings
                fault_of.update(dict.fromkeys(theirs.sightings, ours))
                joined = True
    return fault_of


def _candidates(sightings: list[Sighting]) -> list[tuple[Sighting, Sighting]]:
    """Pairs that have anything in common. Dozens of hosts with hundreds of subscriptions are too many to try all."""
    sharing: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for at, one in enumerate(sightings):
        causes = (one.cause.subscriptions or {one.cause.finding.rule}) if one.cause else set()
        for name in one.connections | (one.subscriptions or one.subjects or {""}) | causes:
            sharing[one.finding.rule, name].append(at)
    pairs = sorted({pair for own in sharing.values() for pair in itertools.combinations(own, 2)})
    return [(sightings[a], sightings[b]) for a, b in pairs if sightings[a].host != sightings[b].host]


def _likeness(one: Sighting, other: Sighting) -> float:
    return len(one.subjects & other.subjects) / max(len(one.subjects | other.subjects), 1)


def _same(one: Sighting, other: Sighting, fault_of: dict[Sighting, Fault]) -> bool:
    a, b = one.finding, other.finding
    together = rule_named(a.rule).timeless or at_one_time(a.scope, b.scope)
    shared = not one.connections.isdisjoint(other.connections)
    if one.cause and other.cause and not shared:
        return fault_of[one.cause] is fault_of[other.cause]
    if one.subscriptions and other.subscriptions:
        return not one.subscriptions.isdisjoint(other.subscriptions)
    if a.scope.subscriptions or b.scope.subscriptions:
        return shared and together
    # A rule with two kinds of fault, such as random loss and an MTU black hole, measures them differently.
    if not together or not (a.rule == "idle-drop" or _nested(set(a.metrics), set(b.metrics))):
        return False
    if rule_named(a.rule).of_the_path:
        return shared or not one.subjects.isdisjoint(other.subjects)
    return _nested(one.subjects, other.subjects) or (shared and not one.subjects.isdisjoint(other.subjects))


def _nested(one: set[str], other: set[str]) -> bool:
    return one <= other or other <= one
