"""Run every rule at every capture point, and put what they say into one report."""

import logging
from collections.abc import Callable
from dataclasses import replace

from pcapflow.model.finding import Finding, NotChecked
from pcapflow.model.report import Options, Report
from pcapflow.model.words import listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.blind import lacks_a_protocol
from pcapflow.rules.case import Case, Results
from pcapflow.rules.catalog import Rule, all_rules
from pcapflow.verdict.causes import causes_first, link_causes
from pcapflow.verdict.coverage import coverage
from pcapflow.verdict.identity import identified
from pcapflow.verdict.one_line import with_one_line_names
from pcapflow.verdict.overview import summarise
from pcapflow.verdict.points import in_common_terms, merge_points

_log = logging.getLogger(__name__)


def run_rules(points: list[Tables], options: Options, edit: Callable[[Finding], Finding] | None = None) -> Report:
    """`edit` changes each finding before it gets its id."""
    points = [with_one_line_names(t) for t in points]
    findings: list[Finding] = []
    not_checked: list[NotChecked] = []
    chosen = [r for r in all_rules() if r.name in (options.select or [r.name]) and r.name not in options.ignore]
    single_file = sum(len(t.files) for t in points) == 1
    for rule in chosen:
        found, gaps = _at_every_point(rule, points, options)
        findings += identified(rule, list(map(edit, found)) if edit else found, single_file)
        not_checked += (replace(gap, rule=rule.name) for gap in gaps)
    checked = tuple(rule.name for rule in chosen if all(gap.rule != rule.name for gap in not_checked))
    ordered = tuple(causes_first(link_causes(findings), None))
    left_out = tuple(rule.name for rule in all_rules() if rule not in chosen)
    captures = tuple(summarise(t, points) for t in points)
    return Report(ordered, tuple(not_checked), checked, left_out, captures, coverage=coverage(points))


def _at_every_point(rule: Rule, points: list[Tables], options: Options) -> tuple[list[Finding], list[NotChecked]]:
    found, gaps = [], []
    for t in points:
        results = list(_run(rule, t, Case(options, tuple(other for other in points if other is not t))))
        found.append([in_common_terms(result, t, points) for result in results if isinstance(result, Finding)])
        gaps.append([result for result in results if isinstance(result, NotChecked)])
    return merge_points(found), _gaps(points, gaps)


def _run(rule: Rule, t: Tables, case: Case) -> Results:
    try:
        yield from rule.check(t, case)
    except MemoryError:
        raise
    except Exception as error:  # One broken rule must not cost the verdicts of the others.
        _log.debug("%s crashed", rule.name, exc_info=True)
        yield NotChecked(f"the rule crashed with {type(error).__name__}, which is a bug in pcapflow")


def _gaps(points: list[Tables], by_point: list[list[NotChecked]]) -> list[NotChecked]:
    """That one point holds no consumers is no gap if another does."""
    names: dict[str, list[str]] = {}
    for t, gaps in zip(points, by_point, strict=True):
        for reason in {gap.reason for gap in gaps}:
            names.setdefault(reason, []).append(t.name)

    def located(gap: NotChecked) -> NotChecked:
        everywhere = len(names[gap.reason]) == len(points)
        return gap if everywhere else replace(gap, reason=f"{gap.reason}, in {listing(names[gap.reason])}")

    blind = dict.fromkeys(gap for gaps in by_point for gap in gaps if gap.blind)
    lacking = [[gap for gap in gaps if not gap.blind] for gaps in by_point]
    telling = min(reversed(lacking), key=lambda gaps: sum(map(lacks_a_protocol, gaps))) if all(lacking) else []
    return [*map(located, blind), *telling]
