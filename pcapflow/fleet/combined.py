"""The reports of all hosts as one."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pcapflow.fleet.bracket import bracketed
from pcapflow.fleet.faults import Fault, faults
from pcapflow.fleet.gaps import gaps_of
from pcapflow.fleet.hosts import in_order
from pcapflow.fleet.ids import numbered
from pcapflow.fleet.merged import merged
from pcapflow.model.coverage import Coverage
from pcapflow.model.errors import InputError
from pcapflow.model.finding import Finding
from pcapflow.model.report import Report
from pcapflow.verdict.causes import causes_first


def combined(by_host: dict[str, Report]) -> Report:
    """The order of the hosts plays no part."""
    every = {host: by_host[host] for host in sorted(by_host, key=in_order)}
    unread = tuple(line for report in every.values() for line in report.unread)
    strays = tuple(file for report in every.values() for file in report.strays)
    reports = {host: report for host, report in every.items() if report.captures}
    if not reports:
        raise InputError("no capture could be read")
    busiest = max(reports.values(), key=lambda report: max(point.packets for point in report.captures))
    rules = dict.fromkeys((*busiest.checked, *(gap.rule for gap in busiest.not_checked)))
    gaps = {rule: gaps_of(rule, reports) for rule in rules}
    findings = tuple(causes_first(list(_findings(faults(reports), None, reports, Counter())), None))
    # The picture of the incident is drawn where the worst fault is proved.
    proof = {finding.evidence[0].file for finding in findings[:1]}
    pictured = (own for own in reports.values() if own.traffic and any(proof & set(p.files) for p in own.captures))
    return Report(
        findings=findings,
        not_checked=tuple(gap for own in gaps.values() for gap in own),
        checked=tuple(rule for rule, own in gaps.items() if not own),
        left_out=busiest.left_out,
        captures=tuple(point for report in reports.values() for point in report.captures),
        coverage=_coverage([report.coverage for report in reports.values() if report.coverage]),
        traffic=next(pictured, busiest).traffic,
        host_names={address: name for own in reports.values() for address, name in own.host_names.items()},
        anonymized=busiest.anonymized,
        unread=unread,
        strays=strays,
    )


def _findings(
    level: list[Fault], cause: str | None, reports: dict[str, Report], ids: Counter[str]
) -> Iterator[Finding]:
    for fault in level:
        finding = merged(fault.sightings, len(reports))
        if finding.rule == "idle-drop":
            finding = bracketed(finding, fault.sightings, reports)
        ids[finding.id] += 1
        key = numbered(finding.id, ids[finding.id])
        worst = min((own.sightings[0].finding.severity for own in fault.with_effects()), key=lambda one: one.rank)
        yield replace(finding, id=key, caused_by=cause, severity=worst)
        yield from _findings(fault.effects, key, reports, ids)


def _coverage(parts: list[Coverage]) -> Coverage:
    """Two hosts may see the same packets, so the larger figure stands."""

    def largest(counts: Iterable[dict[str, int]]) -> dict[str, int]:
        return dict(sorted(item for own in counts for item in own.items()))

    paths = sorted((path for part in parts for path in part.paths), key=lambda path: path.survived_silence_s or 0)
    return Coverage(
        tuple({(path.client_host, path.server): path for path in paths}.values()),
        largest(part.hosts for part in parts),
        largest(part.topics for part in parts),
        largest(part.subscriptions for part in parts),
        all(part.complete for part in parts),
    )
