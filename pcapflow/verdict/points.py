"""One fault seen from several capture points is one finding."""

import re
from dataclasses import replace

from pcapflow.analysis.derived import derived
from pcapflow.analysis.matching import clock_offset_ns, counterparts
from pcapflow.model.finding import Finding, Scope
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.links import LAG_NS

_ENDPOINT = re.compile(r"(?:[\d.]+|\[[\da-f:.]+\]):\d+")


def clock_offsets(points: list[Tables]) -> dict[Tables, tuple[Tables, int]]:
    """For each point, the first one that shared packets tie it to, directly or in a chain, and how far it is ahead."""
    known: dict[Tables, tuple[Tables, int]] = {}
    for root in points:
        reached = [] if root in known else [root]
        known.setdefault(root, (root, 0))
        for here in reached:
            for there in points:
                if there not in known and (offset_ns := clock_offset_ns(here, there)) is not None:
                    known[there] = root, known[here][1] + offset_ns
                    reached.append(there)
    return known


def in_common_terms(finding: Finding, t: Tables, points: list[Tables]) -> Finding:
    """With its scope by the first point's clock and names, so that it compares with the findings of other points."""
    if t is points[0]:
        return finding
    scope, offset_ns = finding.scope, clock_offsets(points)[t][1]
    names = _earlier_names(t, tuple(points[: points.index(t)]))

    def renamed(connections: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(
            names.get(name) or ">".join(names.get(end, end) for end in name.split(">")) for name in connections
        )

    common = replace(
        scope,
        start_ns=scope.start_ns - offset_ns,
        end_ns=scope.end_ns - offset_ns,
        connections=renamed(scope.connections),
        sufferers=renamed(scope.sufferers),
        # A consumer whose SUBSCRIBE was missed goes by its endpoint.
        subscriptions=tuple(_ENDPOINT.sub(lambda end: names.get(end[0], end[0]), name) for name in scope.subscriptions),
    )
    return replace(finding, scope=common)


@derived
def _earlier_names(t: Tables, earlier: tuple[Tables, ...]) -> dict[str, str]:
    """What the first point that sees them calls this one's connections and endpoints."""
    names: dict[str, str] = {}
    for index, other in reversed(list(enumerate(earlier))):
        streams, theirs = counterparts(t, other), _earlier_names(other, earlier[:index])
        ends = ["client", "server"]
        ours = t.connections[ends][streams >= 0].to_numpy()
        for here, there in zip(ours, other.connections[ends].to_numpy()[streams[streams >= 0]], strict=True):
            for name, known in zip((*here, ">".join(here)), (*there, ">".join(there)), strict=True):
                names[name] = theirs.get(known, known)
    return names


def merge_points(by_point: list[list[Finding]]) -> list[Finding]:
    """The findings of one rule. Of those that tell of the same fault, the best informed stays."""
    kept: list[Finding] = []
    elsewhere: list[list[Finding]] = [[] for _ in by_point]  # for each point, what is kept of the others
    everything = [(point, finding) for point, findings in enumerate(by_point) for finding in findings]
    for point, finding in sorted(everything, key=lambda item: _weakness(item[1])):
        if not any(_same_fault(finding, other) for other in elsewhere[point]):
            kept.append(finding)
            for others in elsewhere[:point] + elsewhere[point + 1 :]:
                others.append(finding)
    return kept


def _weakness(finding: Finding) -> tuple[int, int, int]:
    return finding.severity.rank, finding.confidence.rank, -len(finding.scope.connections)


def at_one_time(one: Scope, other: Scope) -> bool:
    """The two ends can notice one fault as far apart as a symptom can trail its cause."""
    return max(one.start_ns, other.start_ns) - min(one.end_ns, other.end_ns) <= LAG_NS


def _same_fault(one: Finding, other: Finding) -> bool:
    if one.scope.subscriptions or other.scope.subscriptions:
        return not set(one.scope.subscriptions).isdisjoint(other.scope.subscriptions)
    if not at_one_time(one.scope, other.scope):
        return False
    return one.subjects == other.subjects or not set(one.scope.connections).isdisjoint(other.scope.connections)
