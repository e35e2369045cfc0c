"""One fault seen from several capture points is one finding."""

from pcapflow.model.finding import Finding


def merge_points(by_point: list[list[Finding]]) -> list[Finding]:
    """The findings of one rule. Of those that tell of the same fault, the best informed stays."""
    kept: list[tuple[int, Finding]] = []
    everything = [(point, finding) for point, findings in enumerate(by_point) for finding in findings]
    for point, finding in sorted(everything, key=lambda item: _weakness(item[1])):
        if not any(point != there and _same_fault(finding, other) for there, other in kept):
            kept.append((point, finding))
    return [finding for _, finding in kept]


def _weakness(finding: Finding) -> tuple[int, int, int]:
    return finding.severity.rank, finding.confidence.rank, -len(finding.scope.connections)


def _same_fault(one: Finding, other: Finding) -> bool:
    if one.scope.subscriptions or other.scope.subscriptions:
        return not set(one.scope.subscriptions).isdisjoint(other.scope.subscriptions)
    return one.subjects == other.subjects or not set(one.scope.connections).isdisjoint(other.scope.connections)
