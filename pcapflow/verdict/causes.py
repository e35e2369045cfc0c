"""Decide which finding explains which, by the links that their rules name."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from pcapflow.model.finding import Finding
from pcapflow.rules.catalog import all_rules
from pcapflow.rules.links import Link, most_suffered


@functools.cache
def possible_causes() -> dict[str, dict[str, Link]]:
    """For each rule, the rules that can explain it, best first: those that it names, then those that name it."""
    causes = {rule.name: dict(rule.explained_by) for rule in all_rules()}
    for rule in all_rules():
        for symptom, link in rule.explains.items():
            causes[symptom].setdefault(rule.name, link)
    return causes


def link_causes(findings: list[Finding]) -> list[Finding]:
    """Fill in `caused_by`. A cause is as severe as the worst thing that it led to."""
    by_id = {finding.id: finding for finding in findings}
    by_rule = defaultdict(list)
    for finding in findings:
        by_rule[finding.rule].append(finding)

    def ancestors(finding: Finding) -> list[str]:
        return [finding.id, *(ancestors(by_id[finding.caused_by]) if finding.caused_by else ())]

    for symptom in findings:
        links = possible_causes().get(symptom.rule, {})
        linked = (by_id[c.id] for rule, link in links.items() for c in by_rule[rule] if link(symptom.scope, c.scope))
        if candidates := [cause for cause in linked if symptom.id not in ancestors(cause)]:
            # Of two faults at once, the one that is seen to hold these connections up explains them.
            cause = next((c for c in candidates if most_suffered(symptom.scope, c.scope)), candidates[0])
            by_id[symptom.id] = replace(symptom, caused_by=cause.id)
    for finding in list(by_id.values()):
        for key in ancestors(finding):
            if finding.severity.rank < by_id[key].severity.rank:
                by_id[key] = replace(by_id[key], severity=finding.severity)
    return list(by_id.values())


def causes_first(findings: list[Finding], cause: str | None) -> Iterator[Finding]:
    """What `cause` led to, or with None all causes, worst first. Each is followed by its own effects."""
    effects = defaultdict(list)
    for finding in sorted(findings, key=lambda f: (0 if f.caused_by else f.severity.rank, f.scope.start_ns, f.id)):
        effects[finding.caused_by].append(finding)

    def below(key: str | None) -> Iterator[Finding]:
        for finding in effects[key]:
            yield finding
            yield from below(finding.id)

    return below(cause)
