"""SYNs or handshakes reach a listening host and are dropped there.

## What was seen
Clients had to repeat their SYNs, or the server repeated its SYN-ACK after the client had answered it, while the same
port went on answering or held connections that its process had not taken up.

## Why it matters
When the queue of finished handshakes is full, Linux drops new ones without a word. Each costs its client a second or
more, and neither side logs it.

## What else looks the same
From the client's side, a firewall that limits new connections, or whose table is full.

## How to confirm it
On the server, `nstat -az TcpExtListenOverflows` rises, and `ss -ltn` shows Recv-Q above Send-Q for the port.

## What to change
If the process stood still, cure that. If clients come in bursts, raise `net.core.somaxconn` and restart the server.
"""

import pandas as pd

from pcapflow.analysis.requests import ids
from pcapflow.analysis.tcp_events import events
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.words import clock, count, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.case import Case, Results
from pcapflow.rules.links import a_server, during
from pcapflow.rules.network._ends import client_port, end_names, sentence
from pcapflow.rules.network._listeners import overflows, taken_at_the_server
from pcapflow.rules.parts import cite, first_row, scope

EXPLAINED_BY = during(a_server, "server-stalled")


def check(t: Tables, case: Case) -> Results:
    yield from blind.one_way(t)
    if found := overflows(t):
        yield from (_finding(t, rows) for _, rows in pd.concat(found).groupby("server"))


def _finding(t: Tables, dropped: pd.DataFrame) -> Finding:
    first, streams = first_row(dropped), dropped["stream"].unique()
    answers = events(t, "SYN_ACK")
    answers = answers[answers["stream"].isin(streams)].drop_duplicates("stream", keep="last")
    waits_s = (answers["time_ns"] - ids(t.connections["time_ns"])[answers["stream"]]) / 1e9
    fates = (
        [f"{count(len(answers), 'connection')} took up to {seconds(waits_s.max())} to open."] if len(answers) else []
    )
    if never := len(streams) - len(answers):
        fates.append(f"{count(never, 'attempt')} never got an answer.")
    what = "This SYN gets no answer" if first.from_client else "The server repeats a SYN-ACK that was answered"
    evidence = [cite(t, first, f"{what} (client port {client_port(first)}).", follow=True)]
    evidence += (cite(t, row, "The same port answers a later try.") for row in answers[:1].itertuples())
    there = taken_at_the_server(t, dropped)
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.LIKELY,
        title=sentence(
            f"{end_names(dropped)[1]} ignored {count(len(streams), 'new connection')}, "
            "as when its accept queue is full."
        ),
        subjects=(first.server,),
        metrics={"connections": len(streams), "dropped_packets": len(dropped)},
        scope=scope(t, first.time_ns, dropped["time_ns"].max(), streams),
        harm=f"From {clock(first.time_ns)} UTC, {count(len(dropped), 'handshake packet')} had no effect. "
        f"{' '.join(fates)}",
        evidence=tuple(evidence),
        remedy=Remedy(
            now=f"On {first.server_host}, see whether this counter rises:\n  nstat -az TcpExtListenOverflows",
            for_good="If the process stood still, cure that first. Otherwise raise net.core.somaxconn (128 before "
            "Linux 5.4, 4096 since) in the server's own pod or host, and restart it: the value is read at listen().",
            test="Start all clients at once while capturing. No SYN should be repeated.",
        ),
        doubt=f"A firewall {'on that host' if there else 'on the way or on that host'} that limits new connections "
        "looks the same. The counter decides.",
    )
