"""Tell one fault's sightings as one finding."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import replace

from pcapflow.fleet.faults import Sighting
from pcapflow.fleet.hosts import in_order
from pcapflow.fleet.nat import across_nat
from pcapflow.model.finding import Finding, Scope, Table
from pcapflow.model.words import clock, count, listing, percent, seconds

# What adds up over hosts, and what one is called. Of any other figure, the largest stands.
_COUNTS = {
    "abandoned_messages": "abandoned message",
    "acks": "ack",
    "attempts": "attempt",
    "batches": "batch",
    "changes": "ensemble change",
    "connections": "connection",
    "deliveries": "delivery",
    "dropped_packets": "dropped packet",
    "due_entries": "due entry",
    "entries": "entry",
    "errors": "error",
    "frames": "frame",
    "joins": "join",
    "later_messages": "later message",
    "ledgers": "ledger",
    "lookups": "lookup",
    "messages": "message",
    "reads": "read",
    "reconnects": "reconnect",
    "redirects": "redirect",
    "refusals": "refusal",
    "requests": "request",
    "sampled_batches": "sampled batch",
    "segments": "segment",
    "slow_requests": "slow request",
    "unconfirmed": "of them unconfirmed",
    "unconfirmed_messages": "unconfirmed message",
}
_PLURALS = {name: name.replace("_", " ") for name, noun in _COUNTS.items() if noun.endswith(("y", "ch"))}
_PLURALS["unconfirmed"] = _COUNTS["unconfirmed"]
_UNIT = re.compile(r"(?<!_per)_(s|ms|percent)$")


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
    totals = {name: _total(name, sightings, twins) for name in names if name in _COUNTS}
    metrics = {name: max(f.metrics[name] for f in findings if name in f.metrics) for name in names}
    whole = replace(
        first,
        subjects=_union(finding.subjects for finding in findings),
        metrics=metrics | {name: total for name, (total, _) in totals.items()},
        scope=_scope([finding.scope for finding in findings]),
        table=_by_host(sightings, list(names)),
        charts=tuple(replace(chart, title=f"{chart.title}, at {lead.host}") for chart in first.charts),
    )
    if all(one.connections and one.connections <= lead.connections for one in others):
        also = f"As seen at {lead.host}. The same connections show it at {hosts(others)}, and count once."
        own = replace(whole, subjects=first.subjects, metrics=first.metrics, harm=f"{first.harm}\n{also}")
        # A table by host would only say the same thing twice.
        return replace(own, table=first.table)
    figures = [
        "at least " * (not exact) + count(total, _COUNTS[name], _PLURALS.get(name, ""))
        for name, (total, exact) in totals.items()
        if total
    ]
    seen = f"Seen at {len(sightings):,} of {hosts_read:,} hosts"
    total = f"in all, {figures[0]} at" if figures else "it shows at"
    in_all = f". In all: {', '.join(figures)}" if figures else ""
    once = " A connection that two of them saw counts once." * _overlap(sightings)
    once += " A NAT may show the same connections under two addresses, so those are not added up." * bool(twins)
    return replace(
        whole,
        title=f"{first.title.removesuffix('.')}, as seen at {lead.host}; {total} {len(sightings):,} hosts.",
        harm=f"{seen}{in_all}.{once}\nAt {lead.host}, which also gives the proof: {first.harm}",
    )


def hosts(sightings: Iterable[Sighting]) -> str:
    return listing(sorted((one.host for one in sightings), key=in_order))


def _overlap(sightings: list[Sighting]) -> bool:
    return len(_connections(sightings)) < sum(len(one.connections) for one in sightings)


def _connections(sightings: list[Sighting]) -> set[str]:
    return {name for one in sightings for name in one.connections}


def _total(name: str, sightings: list[Sighting], twins: set[frozenset[Sighting]]) -> tuple[float, bool]:
    """And whether it is exact. A figure cannot be split by connection, so one that overlaps another is left out."""
    known = [one for one in sightings if name in one.finding.metrics]
    if name == "connections" and not twins and all(one.finding.metrics[name] == len(one.connections) for one in known):
        return len(_connections(known)), True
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
    return round(total), exact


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
            *(_figure(name, one.finding.metrics[name]) if name in one.finding.metrics else "-" for name in metrics),
            listing(one.finding.subjects, most=2),
        )
        for one in sorted(sightings, key=lambda one: in_order(one.host))
    )
    headings = (_UNIT.sub("", name).replace("_", " ").capitalize() for name in metrics)
    return Table(("Host", "From (UTC)", *headings, "At fault"), tuple(rows))


def _figure(name: str, value: float) -> str:
    if unit := _UNIT.search(name):
        return {"s": seconds(value), "ms": seconds(value / 1000), "percent": percent(value / 100)}[unit[1]]
    return percent(value) if name.endswith("_share") else f"{round(value, 1):,}"
