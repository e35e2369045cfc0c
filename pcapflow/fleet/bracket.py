"""An idle timeout, bracketed by all hosts: those whose connections died, and those whose silences did no harm."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from pcapflow.fleet.faults import Sighting
from pcapflow.fleet.hosts import in_order
from pcapflow.fleet.merged import hosts
from pcapflow.model.finding import Finding, Remedy, Table
from pcapflow.model.report import Report
from pcapflow.model.selection import split_endpoint
from pcapflow.model.words import count, duration, listing, seconds
from pcapflow.rules.network._idle import one_timer_fits, timeout_words

_SURVIVED, _KILLED = "survived_idle_s", "killed_idle_s"
_TITLE = re.compile(r"between (?P<client>\w+?)s? .* and (?P<server>[a-z]+?)s? \S*[.:].* (?P<verb>\w+) connections ")
_TAILS = (", and does not tell the sender", "; or the peer is gone")


def bracketed(finding: Finding, sightings: list[Sighting], reports: dict[str, Report]) -> Finding:
    """`finding` is the merger of `sightings`, of the rule `idle-drop`."""
    survived, killed = (
        {one.host: one.finding.metrics[name] for one in sightings if name in one.finding.metrics}
        for name in (_SURVIVED, _KILLED)
    )
    spared = _spared(finding, sightings, reports, max(survived.values(), default=0))
    if len(sightings) == 1 and not spared:
        return finding
    high = min(killed.values(), default=None)
    clashing = {host: idle_s for host, idle_s in survived.items() if not one_timer_fits(idle_s, high or math.inf)}
    own_low = max((idle_s for host, idle_s in survived.items() if host not in clashing), default=0)
    # With no death to hold it against, a healthy host's silence may just as well have bypassed the device.
    fitting = {host: idle_s for host, idle_s in spared.items() if high and own_low < idle_s < high}
    low = max([own_low, *fitting.values()]) or None
    when = timeout_words(low, high)
    if high and clashing:
        when = f"after silences that differ by host, the shortest {duration(high)}"
    bounds = {name: value for name, value in ((_SURVIVED, low), (_KILLED, high)) if value is not None}
    charts, why = finding.charts, finding.why
    if low and high and not clashing:
        alive_at = next(host for host, idle_s in (survived | fitting).items() if idle_s == low)
        dead_at = min(killed, key=killed.__getitem__)
        if alive_at != dead_at:
            lived = f"A connection survived {seconds(low)} of silence at {alive_at}"
            why = f"{lived}, and one died after {seconds(high)} at {dead_at}. {why}".strip()
        label = f"the timeout, by all hosts: {seconds(low)} to {seconds(high)}"
        charts = tuple(replace(chart, band=(low, high), band_label=label) for chart in charts)
    return replace(
        finding,
        title=_title(finding, sightings, when),
        metrics=bounds | {name: value for name, value in finding.metrics.items() if name not in (_SURVIVED, _KILLED)},
        table=_table(sightings, spared),
        why=why,
        charts=charts,
        remedy=_remedy(sightings),
        doubt=" ".join((*_doubts(killed, clashing, spared, fitting, own_low), finding.doubt)).strip(),
    )


def _remedy(sightings: list[Sighting]) -> Remedy:
    """Keep-alives must suit the shortest timer, and each release: an older broker ignores a newer one's setting."""

    def wariness(one: Sighting) -> float:
        return min(one.finding.metrics.get(name) or math.inf for name in (_SURVIVED, _KILLED))

    # The far end of a path knows less of what runs at its near end.
    near = [
        one
        for at, one in enumerate(sightings)
        if all(one.connections.isdisjoint(s.connections) for s in sightings[:at])
    ]
    kinds: dict[str, list[Sighting]] = {}
    for one in sorted(near, key=wariness):
        kinds.setdefault(re.sub(r"[\d.,]+", "", one.finding.remedy.for_good), []).append(one)
    remedy = min(near, key=wariness).finding.remedy
    if remedy.now and (clients := len({client for one in near for client in _ends(one.finding)[0]})) > 1:
        remedy = replace(remedy, now=f"{remedy.now} That goes for each of the {clients:,}.")
    if len(kinds) == 1:
        return remedy
    return replace(
        remedy, for_good="\n".join(f"At {hosts(own)}: {own[0].finding.remedy.for_good}" for own in kinds.values())
    )


def _ends(finding: Finding) -> tuple[set[str], set[str]]:
    """Client hosts, and servers."""
    servers = {name for name in finding.subjects if split_endpoint(name)[1] is not None}
    return set(finding.subjects) - servers, servers


def _spared(
    finding: Finding, sightings: list[Sighting], reports: dict[str, Report], known_s: float
) -> dict[str, float]:
    """For each host without this fault, the longest silence that it saw survived on the way to the same servers."""
    clients, servers = _ends(finding)
    struck = {one.host for one in sightings}
    longest: dict[str, float] = {}
    for host, report in reports.items():
        for path in report.coverage.paths if report.coverage and host not in struck else ():
            idle_s = path.survived_silence_s
            # The far end of a struck path mostly repeats what its near end said.
            if idle_s and path.server in servers and (path.client_host not in clients or idle_s > known_s + 1):
                longest[host] = max(idle_s, longest.get(host, 0))
    return longest


def _title(finding: Finding, sightings: list[Sighting], when: str) -> str:
    titles = [one.finding.title for one in sightings]
    told = [found for title in titles if (found := _TITLE.search(title))]
    if not told:
        # A proxy is named, and its timeout known exactly.
        return titles[0]

    def named(part: str, ends: set[str]) -> str:
        roles, addresses = {found[part] for found in told}, sorted({split_endpoint(end)[0] for end in ends})
        role = roles.pop() if len(roles) == 1 else "host"
        if len(addresses) > 2:
            return count(len(addresses), role)
        return f"{role}{'s' * (len(addresses) > 1)} {listing(addresses)}"

    clients, servers = _ends(finding)
    verbs = " or ".join(sorted({found["verb"] for found in told}))
    tail = "".join(tail for tail in _TAILS if all(tail in title for title in titles))
    return (
        f"Something between {named('client', clients)} and {named('server', servers)} {verbs} connections {when}{tail}."
    )


def _table(sightings: list[Sighting], spared: dict[str, float]) -> Table:
    def row(host: str, figures: dict[str, float]) -> tuple[str, ...]:
        counts = (f"{figures[name]:,}" if name in figures else "-" for name in ("connections", "unconfirmed_messages"))
        return host, *counts, *(seconds(figures[name]) if name in figures else "-" for name in (_SURVIVED, _KILLED))

    rows = [row(one.host, one.finding.metrics) for one in sorted(sightings, key=lambda one: in_order(one.host))]
    rows += (row(host, {_SURVIVED: idle_s}) for host, idle_s in spared.items())
    header = ("Host", "Dead connections", "Unconfirmed messages", "Longest idle, alive", "Shortest idle, dead")
    return Table(header, tuple(rows))


def _doubts(
    killed: dict[str, float],
    clashing: dict[str, float],
    spared: dict[str, float],
    fitting: dict[str, float],
    own_low: float,
) -> Iterator[str]:
    if not killed:
        return
    high, first = min((idle_s, host) for host, idle_s in killed.items())
    if clashing:
        longest, host = max((idle_s, host) for host, idle_s in clashing.items())
        yield (
            f"The hosts' brackets contradict each other: a connection died after {seconds(high)} at {first}, but one "
            f"survived {seconds(longest)} at {host}. There may be several devices, or the timeout was changed."
        )
    if fitting:
        without = f"it is {seconds(own_low)}" if own_low else "there is none"
        yield (
            f"The lower bound comes from {max(fitting, key=fitting.__getitem__)}, where no such death was seen. "
            f"It holds only if that path crosses the same device; otherwise {without}."
        )
    if beyond := [host for host, idle_s in spared.items() if idle_s >= high]:
        yield (
            f"At {listing(beyond)}, connections to the same servers survived {seconds(high)} or more, which is left "
            "out of the bracket: look for what differs on those paths."
        )
