"""A host opens a client for a message or two, again and again.

## What was seen
One host kept connecting, creating a producer or consumer, passing a few entries and closing the connection itself.

## Why it matters
Each message pays for a TCP handshake, a login, lookups and a new producer, and so does the broker. Nothing is batched,
and each close holds one of the host's ports for a while.

## What else looks the same
Short jobs or serverless functions, which cannot keep a client, and many hosts behind one NAT. Health checks and
connections that only look topics up are not counted, nor is a proxy.

## How to confirm it
The broker logs a new connection and a new producer from that address for each message.

## What to change
Create one client and one producer for each process, and reuse them.
"""

import pandas as pd

from pcapflow.analysis.bouts import with_bouts
from pcapflow.analysis.quality import sight
from pcapflow.analysis.usage import hung_up, usage
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.words import clock, count, duration, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.case import Case, Results
from pcapflow.rules.clients._habits import MIN_CLIENTS, ONE_CLIENT, by_host, one_address, pile
from pcapflow.rules.links import during, most_connections
from pcapflow.rules.parts import cite, cite_packet, first_row, last_row, scope

EXPLAINED_BY = during(most_connections, "reconnect-loop")
TIMELESS = True

# With more entries, or a longer life, the cost of connecting no longer dominates.
_MAX_ENTRIES = 10
_MAX_LIFE_S = 20
# A job that runs once a minute costs nobody anything.
_MAX_GAP_S = 30


def check(t: Tables, case: Case) -> Results:
    yield from blind.unreadable(t, "pulsar")
    if t.connections["closed_ns"].count() < MIN_CLIENTS:
        return
    u, commands = usage(t), t.commands
    goodbyes = commands["stream"][commands["from_client"] & commands["command"].str.startswith("CLOSE_")]
    left = u["closed"] & (hung_up(t)[u.index] | u["stream"].isin(goodbyes)) & sight(t)["whole"][u.index]
    brief = u[left & u["new_client"] & u["opened"] & (u["entries"] <= _MAX_ENTRIES) & (u["life_s"] <= _MAX_LIFE_S)]
    brief = with_bouts(brief, ["client_host"], _MAX_GAP_S)
    # Clients that all live at the same time are a batch of workers, not a habit.
    in_turn = brief["span_s"] > 2 * brief.groupby("bout")["life_s"].transform("median")
    yield from by_host(t, brief[(brief["times"] >= MIN_CLIENTS) & in_turn], _finding)


def _finding(t: Tables, own: pd.DataFrame) -> Finding:
    first, last = first_row(own), last_row(own)
    life, each = seconds(own["life_s"].median()), count(round(own["entries"].median()), "entry", "entries")
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.LIKELY,
        title=f"{first.client_host} opened and closed {count(len(own), 'client')}, typically for {each} each.",
        subjects=(first.client_host,),
        metrics={"connections": len(own), "entries": own["entries"].sum(), "median_life_s": own["life_s"].median()},
        scope=scope(t, first.time_ns, own["last_ns"].max(), own["stream"]),
        harm=f"From {clock(first.time_ns)} UTC, {count(own['entries'].sum(), 'entry', 'entries')} cost "
        f"{count(len(own), 'handshake')} in {duration((last.time_ns - first.time_ns) / 1e9)}. A connection "
        f"typically lasted {life}.",
        evidence=(
            cite(t, first, "The first of these clients connects.", follow=True),
            cite_packet(t, first.stream, first.last_serial, first.last_ns, f"Closed after {seconds(first.life_s)}."),
            cite(t, last, f"Number {len(own):,} connects."),
        ),
        remedy=Remedy(
            for_good=ONE_CLIENT, test="A capture of the same work should show one connection to each broker."
        ),
        doubt=f"Short jobs that cannot keep a client would look the same. {one_address(first.client_host)}",
        charts=(pile(t, own, f"Connections that {first.client_host} has opened"),),
    )
