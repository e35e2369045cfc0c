"""The reports of all hosts as one."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pcapflow.fleet.bracket import bracketed
from pcapflow.fleet.faults import Fault, faults
from pcapflow.fleet.merged import merged
from pcapflow.model.coverage import Coverage
from pcapflow.model.errors import InputError
from pcapflow.model.finding import Finding, NotChecked
from pcapflow.model.report import Report
from pcapflow.model.words import listing
from pcapflow.rules.engine import causes_first


def combined(by_host: dict[str, Report]) -> Report:
    """The order of the hosts plays no part."""
    every = dict(sorted(by_host.items()))
    unread = tuple(line for report in every.values() for line in report.unread)
    strays = tuple(file for report in every.values() for file in report.strays)
    reports = {host: report for host, report in every.items() if report.captures}
    if not reports:
        others = [f"not captures: {listing(strays)}"] if strays else []
        raise InputError("\n".join((*unread, *others, "no capture could be read")))
    busiest = max(reports.values(), key=lambda report: max(point.packets for point in report.captures))
    rules = dict.fromkeys((*busiest.checked, *(gap.rule for gap in busiest.not_checked)))
    gaps = {rule: list(_gaps(rule, reports)) for rule in rules}
    return Report(
        findings=tuple(causes_first(list(_findings(faults(reports), None, reports, Counter())), None)),
        not_checked=tuple(gap for own in gaps.values() for gap in own),
        checked=tuple(rule for rule, own in gaps.items() if not own),
        left_out=busiest.left_out,
        captures=tuple(point for report in reports.values() for point in report.captures),
        coverage=_coverage([report.coverage for report in reports.values() if report.coverage]),
        traffic=busiest.traffic,
        unread=unread,
        strays=strays,
    )


def _findings(
    level: list[Fault], cause: str | None, reports: dict[str, Report], ids: Counter[str]
) -> Iterator[Finding]:
    for fault in level:
        finding = merged(fault.sightings)
        if finding.rule == "idle-drop":
            finding = bracketed(finding, fault.sightings, reports)
        # It keeps the id that `extract` knows in the files of its proof, unless another fault has that too.
        ids[finding.id] += 1
        key = finding.id if ids[finding.id] == 1 else f"{finding.id}-{ids[finding.id]}"
        worst = min((own.sightings[0].finding.severity for own in fault.with_effects()), key=lambda one: one.rank)
        yield replace(finding, id=key, caused_by=cause, severity=worst)
        yield from _findings(fault.effects, key, reports, ids)


def _gaps(rule: str, reports: dict[str, Report]) -> Iterator[NotChecked]:
    """That one host has no consumers is no gap if another has."""
    where: dict[NotChecked, list[str]] = {}
    for host, report in reports.items():
        for gap in report.not_checked:
            if gap.rule == rule:
                where.setdefault(gap, []).append(host)
    nowhere = {host for gap, hosts in where.items() if not gap.blind for host in hosts} == reports.keys()
    for gap, hosts in where.items():
        if gap.blind or nowhere:
            yield gap if len(hosts) == len(reports) else replace(gap, reason=f"{gap.reason}, at {listing(hosts)}")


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
