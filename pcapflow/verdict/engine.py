"""Run every rule at every capture point, and put what they say into one report."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from pcapflow.model.finding import Finding, NotChecked
from pcapflow.model.report import Options, Report
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.case import Case, Results
from pcapflow.rules.catalog import Rule, all_rules
from pcapflow.verdict.causes import link_causes
from pcapflow.verdict.coverage import coverage
from pcapflow.verdict.one_line import with_one_line_names
from pcapflow.verdict.overview import summarise
from pcapflow.verdict.points import in_common_terms, merge_points

_log = logging.getLogger(__name__)


def run_rules(points: list[Tables], options: Options, edit: Callable[[Finding], Finding] | None = None) -> Report:
    """`edit` changes each finding before it gets its id."""
    points = [with_one_line_names(t) for t in points]
    findings: list[Finding] = []
    not_checked: list[NotChecked] = []
    checked = []
    chosen = [r for r in all_rules() if r.name in (options.select or [r.name]) and r.name not in options.ignore]
    for rule in chosen:
        results = [list(_run(rule, t, Case(options, tuple(o for o in points if o is not t)))) for t in points]
        found = [
            [in_common_terms(result, t, points) for result in own if isinstance(result, Finding)]
            for t, own in zip(points, results, strict=True)
        ]
        gaps = _gaps([[result for result in own if isinstance(result, NotChecked)] for own in results])
        merged = [edit(finding) if edit else finding for finding in merge_points(found)]
        findings += _identified(rule, merged, single_file=sum(len(t.files) for t in points) == 1)
        not_checked += (replace(gap, rule=rule.name) for gap in gaps)
        if not gaps:
            checked.append(rule.name)
    ordered = tuple(causes_first(link_causes(findings), None))
    left_out = tuple(rule.name for rule in all_rules() if rule not in chosen)
    captures = tuple(summarise(t, points) for t in points)
    return Report(ordered, tuple(not_checked), tuple(checked), left_out, captures, coverage=coverage(points))


def _run(rule: Rule, t: Tables, case: Case) -> Results:
    try:
        yield from rule.check(t, case)
    except Exception as error:  # One broken rule must not cost the verdicts of the others.
        _log.debug("%s crashed", rule.name, exc_info=True)
        yield NotChecked(f"the rule crashed with {type(error).__name__}, which is a bug in pcapflow")


def _gaps(by_point: list[list[NotChecked]]) -> list[NotChecked]:
    """That one point holds no consumers is no gap if another does."""
    somewhere = any(all(gap.blind for gap in gaps) for gaps in by_point)
    blind = dict.fromkeys(gap for gaps in by_point for gap in gaps if gap.blind)
    return [*blind, *([] if somewhere else [gap for gap in by_point[-1] if not gap.blind])]


def _identified(rule: Rule, findings: list[Finding], single_file: bool) -> Iterator[Finding]:
    taken: set[str] = set()
    for finding in findings:
        # From what is at fault and not from when, so that the same fault has the same id in the next capture too.
        name = "\n".join((*sorted(finding.subjects), *finding.scope.subscriptions))
        while (key := f"{rule.name}-{hashlib.sha256(name.encode()).hexdigest()[:6]}") in taken:
            name += "\n"
        taken.add(key)
        metrics = {name: _plain(value) for name, value in finding.metrics.items()}
        yield replace(finding, rule=rule.name, id=key, metrics=metrics, wireshark_filter=_filter(finding, single_file))


def _plain(value: float) -> float:
    return int(value) if value == int(value) else round(float(value), 4)


def _filter(finding: Finding, single_file: bool) -> str:
    """Numbers only, so nothing from the wire can reach it."""

    def among(field: str, numbers: set[int]) -> str:
        return f"{field} in {{{','.join(map(str, sorted(numbers)))}}}" if numbers else ""

    if not single_file:
        # Packet and stream numbers hold for one file. Ports find the connections in any of them.
        return among("tcp.port", {int(item.client.rpartition(":")[2]) for item in finding.evidence})
    streams = among("tcp.stream", {item.stream for item in finding.evidence if item.follow})
    packets = among("frame.number", {item.packet for item in finding.evidence})
    return " || ".join(filter(None, (streams, packets)))


def causes_first(findings: list[Finding], cause: str | None) -> Iterator[Finding]:
    effects = defaultdict(list)
    for finding in sorted(findings, key=lambda f: (0 if f.caused_by else f.severity.rank, f.scope.start_ns, f.id)):
        effects[finding.caused_by].append(finding)

    def below(key: str | None) -> Iterator[Finding]:
        for finding in effects[key]:
            yield finding
            yield from below(finding.id)

    return below(cause)
