"""A host piles up client connections that it no longer uses.

## What was seen
One host opened client after client. Each created a producer or consumer, was used for a moment, and then stayed
connected with nothing to say but keep-alives.

## Why it matters
The broker never closes a connection that answers its pings, and has no limit on them by default. Each costs a socket
and memory at both ends, and threads in the application, until one of the two runs out.

## What else looks the same
Many processes on one host, or behind one NAT, that start one after another and publish rarely. A connection pool is
told apart by its producer ids, which do not start afresh. Consumers that wait for messages are not counted, nor is a
proxy.

## How to confirm it
On the host, `ss -tnp dport = :6650` shows which process owns the sockets, and that their number only grows.
`pulsar-admin topics stats TOPIC` lists the idle producers with their addresses.

## What to change
Create one client for each process and reuse it. Closing a producer does not close its client.
"""

import pandas as pd

from pcapflow.analysis.quality import sight
from pcapflow.analysis.usage import usage
from pcapflow.model.finding import Confidence, Finding, NotChecked, Remedy, Severity
from pcapflow.model.timers import PING_S
from pcapflow.model.words import clock, count, duration, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.case import Case, Results
from pcapflow.rules.clients._habits import MIN_CLIENTS, ONE_CLIENT, by_host, one_address, pile
from pcapflow.rules.parts import cite, first_row, last_row, scope

TIMELESS = True

# Unused for less than this, a client may just be between two messages.
_MIN_UNUSED_S = 10
# A connection that is silent for three rounds of pings is dead, which is another fault.
_ALIVE_S = 3 * PING_S
# Workers that start together open their clients within moments; a leak goes on.
_MIN_GROWTH_S = 3
# Of connections older than the capture only the number is known, so it must be beyond any pool.
_MIN_OLD = 100


def check(t: Tables, case: Case) -> Results:
    yield from blind.unreadable(t, "pulsar")
    if (t.connections["protocol"] == "pulsar").sum() < MIN_CLIENTS:
        return
    u = usage(t)
    unused_ns = t.end_ns - u["used_ns"]
    alive = ~u["closed"] & (u["last_ns"] > t.end_ns - _ALIVE_S * 10**9) & sight(t)["whole"][u.index]
    idle = u[alive & ~u["listening"] & (unused_ns >= _MIN_UNUSED_S * 1e9) & (unused_ns > u["used_ns"] - u["time_ns"])]
    left = idle[idle["new_client"]]
    starts = left.groupby("client_host")["time_ns"]
    left = left[starts.transform("max") - starts.transform("min") >= _MIN_GROWTH_S * 1e9]
    yield from by_host(t, left, _finding)
    old = idle["client_host"][~idle["opened"] & (idle["entries"] == 0)].value_counts()
    if hosts := sorted(old.index[old >= _MIN_OLD]):
        reason = f"many connections from {listing(hosts)} only ping, and what they are for was said before the capture"
        yield NotChecked(reason, blind.capture_again(t))


def _finding(t: Tables, own: pd.DataFrame) -> Finding:
    first, last = first_row(own), last_row(own)
    growth_s = (last.time_ns - first.time_ns) / 1e9
    unused = duration((t.end_ns - first.used_ns) / 1e9)
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.LIKELY,
        title=f"{first.client_host} opened {count(len(own), 'client')}, used each briefly, and left them connected.",
        subjects=(first.client_host,),
        metrics={"connections": len(own), "per_minute": 60 * (len(own) - 1) / growth_s},
        scope=scope(t, first.time_ns, t.end_ns, own["stream"]),
        harm=f"From {clock(first.time_ns)} UTC, at least {count(len(own), 'unused connection')} to "
        f"{listing(own['server'].unique())} piled up in {duration(growth_s)}. They carried "
        f"{count(own['entries'].sum(), 'entry', 'entries')} in all.",
        why="The broker keeps a connection for as long as it answers pings.",
        evidence=(
            cite(t, first, f"The first connects. When the capture ends it has been unused for {unused}.", follow=True),
            cite(t, last, f"Number {len(own):,} connects, while all the others are still open."),
        ),
        remedy=Remedy(
            now=f"Find the process on {first.client_host}, and restart it to free the sockets.\n"
            f"  ss -tnp dport = :{first.server.rpartition(':')[2]}",
            for_good=f"{ONE_CLIENT} Closing a producer does not close its client.",
            test="Under steady work, the number of that host's connections should stay level.",
        ),
        doubt=f"Many processes that rarely publish would look the same. {one_address(first.client_host)}",
        charts=(pile(t, own, f"Connections that {first.client_host} left open"),),
    )
