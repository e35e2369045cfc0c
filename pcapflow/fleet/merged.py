"""Tell one fault's sightings as one finding."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from pcapflow.fleet.faults import Sighting
from pcapflow.fleet.hosts import in_order
from pcapflow.fleet.nat import across_nat
from pcapflow.model.finding import Finding, Scope, Table
from pcapflow.model.metrics import adds_up, counted, metric_label, metric_text
from pcapflow.model.words import clock, listing


class _Total(NamedTuple):
    value: float
    exact: bool  # or else a lower bound


def merged(sightings: list[Sighting], hosts_read: int) -> Finding:
    """The first of them gives the proof and the advice."""
    lead, *others = sightings
    first = lead.finding
    if not others:
        where = f"\nSeen at {lead.host}, 1 of {hosts_read:,} hosts." * (hosts_read > 1)
        return replace(first, harm=first.harm + where)
    findings = [one.finding for one in sightings]
    names = dict.fromkeys(name for finding in findings for name in finding.metrics)
    twins = {frozenset(pair) for pair in itertools.combinations(sightings, 2) if across_nat(*pair)}
    totals = {name: _total(name, sightings, twins) for name in names if adds_up(name)}
    metrics = {name: max(f.metrics[name] for f in findings if name in f.metrics) for name in names}
    whole = replace(
        first,
        subjects=_union(finding.subjects for finding in findings),
        metrics=metrics | {name: total.value for name, total in totals.items()},
        scope=_scope([finding.scope for finding in findings]),
        table=_by_host(sightings, list(names)),
        charts=tuple(replace(chart, title=f"{chart.title}, at {lead.host}") for chart in first.charts),
    )
    if all(one.connections and one.connections <= lead.connections for one in others):
        also = f"As seen at {lead.host}. The same connections show it at {hosts(others)}, and count once."
        own = replace(whole, subjects=first.subjects, metrics=first.metrics, harm=f"{first.harm}\n{also}")
        # A table by host would only say the same thing twice.
        return replace(own, table=first.table)
    return _summed(whole, sightings, totals, hosts_read, has_twins=bool(twins))


def _summed(
    whole: Finding, sightings: list[Sighting], totals: dict[str, _Total], hosts_read: int, has_twins: bool
) -> Finding:
    """With the totals in its title and harm, which are still those of the first host."""
    lead, here = sightings[0].host, len(sightings)
    figures = ["at least " * (not exact) + counted(name, total) for name, (total, exact) in totals.items() if total]
    harm = [f"Seen at {here:,} of {hosts_read:,} hosts."]
    if figures:
        harm.append(f"In all: {', '.join(figures)}.")
    if _overlap(sightings):
        harm.append("A connection that two of them saw counts once.")
    if has_twins:
        harm.append("A NAT may show the same connections under two addresses, so those are not added up.")
    spread = f"in all, {figures[0]} at" if figures else "it shows at"
    return replace(
        whole,
        title=f"{whole.title.removesuffix('.')}, as seen at {lead}; {spread} {here:,} hosts.",
        harm=f"{' '.join(harm)}\nAt {lead}, which also gives the proof: {whole.harm}",
    )


def hosts(sightings: Iterable[Sighting]) -> str:
    return listing(sorted((one.host for one in sightings), key=in_order))


def _overlap(sightings: list[Sighting]) -> bool:
    return len(_connections(sightings)) < sum(len(one.connections) for one in sightings)


def _connections(sightings: list[Sighting]) -> set[str]:
    return {name for one in sightings for name in one.connections}


def _total(name: str, sightings: list[Sighting], twins: set[frozenset[Sighting]]) -> _Total:
    """A figure cannot be split by connection, so one that overlaps another is left out."""
    known = [one for one in sightings if name in one.finding.metrics]
    if name == "connections" and not twins and all(one.finding.metrics[name] == len(one.connections) for one in known):
        return _Total(len(_connections(known)), exact=True)
    total, exact = 0.0, len(known) == len(sightings)
    counted: set[str] = set()
    added: list[Sighting] = []
    for one in sorted(known, key=lambda one: -one.finding.metrics[name]):
        if any(frozenset((one, other)) in twins for other in added):
            exact = False
        elif counted.isdisjoint(one.connections):
            added.append(one)
            total += one.finding.metrics[name]
            counted |= one.connections
            exact &= not one.finding.title.startswith("At least")
        elif one.finding.metrics[name] and not one.connections <= counted:
            exact = False
    return _Total(round(total), exact)


def _union(groups: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(sorted({name for group in groups for name in group}))


def _scope(scopes: list[Scope]) -> Scope:
    parts = ("hosts", "connections", "sufferers", "topics", "subscriptions")
    names = {part: _union(getattr(scope, part) for scope in scopes) for part in parts}
    return Scope(min(scope.start_ns for scope in scopes), max(scope.end_ns for scope in scopes), **names)


def _by_host(sightings: list[Sighting], metrics: list[str]) -> Table:
    rows = (
        (
            one.host,
            clock(one.finding.scope.start_ns),
            *(metric_text(name, one.finding.metrics[name]) if name in one.finding.metrics else "-" for name in metrics),
            listing(one.finding.subjects, most=2),
        )
        for one in sorted(sightings, key=lambda one: in_order(one.host))
    )
    headings = (metric_label(name).capitalize() for name in metrics)
    return Table(("Host", "From (UTC)", *headings, "At fault"), tuple(rows))
