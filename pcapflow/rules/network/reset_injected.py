"""A RST did not come from the peer that it names.

## What was seen
A RST whose TTL differs from that of all its supposed sender's other packets; or whose supposed sender goes on talking;
or that a capture nearer to that sender does not have.

## Why it matters
Each end believes that the other hung up, so the logs blame the wrong machine. Requests in flight fail, producers send
them again, and without deduplication they may be stored twice.

## What else looks the same
A route that changes at that very moment moves the TTL too. A window of 0, an IP id of 0 and missing timestamps prove
nothing: Linux sends such a RST when it has no socket. A device that copies the TTL shows only from both ends.

## How to confirm it
Capture at both ends, and give both files to `analyze`. One side receives a RST that the other never sent.

## What to change
Find out why the device lost or refused the flow: a failover without state sync, a reloaded policy, a full table,
asymmetric routing, or an idle timer (see `idle-drop`).
"""

from collections.abc import Iterator

import pandas as pd

from pcapflow.model.finding import Confidence, Evidence, Finding, Remedy, Severity
from pcapflow.model.words import clock, count, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.case import Case, Results
from pcapflow.rules.harm import harm_on
from pcapflow.rules.links import during, most_connections
from pcapflow.rules.network._ends import between, by_shared_hosts, client_port, ends
from pcapflow.rules.network._life import signs_of_life
from pcapflow.rules.network._resets import judged_resets, signs_of_forgery
from pcapflow.rules.parts import cite, first_row, scope

EXPLAINED_BY = during(most_connections, "idle-drop")
OF_THE_PATH = True

# Two show that it was not one stray packet.
_MAX_CITED = 2
# A larger difference means that the device starts from another TTL, which says nothing of its place.
_MAX_ROUTERS = 30


def check(t: Tables, case: Case) -> Results:
    rsts = judged_resets(t, case.others)
    yield from (_finding(t, case, rows) for rows in by_shared_hosts(rsts[rsts["forged"]]))


def _finding(t: Tables, case: Case, forged: pd.DataFrame) -> Finding:
    connections, first = forged["stream"].nunique(), first_row(forged)
    witnessed = (forged["unsent_at"] != "").any()
    harm = harm_on(t, forged.groupby("stream")["time_ns"].min(), case.others)
    gone = ""
    if signs_of_life(t, forged).empty:
        gone = (
            f"Check that {first.sender} still exists: it is not heard again, and a node answers so for a deleted pod. "
        )
    moments = listing(dict.fromkeys(map(clock, forged["time_ns"])), most=3)
    return Finding(
        severity=Severity.CRITICAL if harm.unconfirmed else Severity.WARNING,
        confidence=Confidence.CERTAIN if witnessed else Confidence.LIKELY,
        title=f"Something {between(forged)} reset {count(connections, 'connection')} in the peer's name.",
        subjects=ends(forged),
        metrics={"connections": connections},
        scope=scope(t, first.time_ns, harm.end_ns, forged["stream"], harm.topics, sufferers=harm.sufferers),
        harm=harm.text or f"{count(connections, 'connection')} ended, with no request seen waiting.",
        why=_whereabouts(forged),
        evidence=tuple(_evidence(t, forged)),
        remedy=Remedy(
            now=f"{gone}Ask what the firewalls, NATs and load balancers on this path did at {moments} UTC: "
            "a failover, a reloaded policy or a full table makes them forget flows.",
            for_good="Have such devices keep their state across failovers and reloads. To make resends harmless, "
            "switch on deduplication for the namespace.",
            test="Repeat that event while capturing. No connection should be reset.",
        ),
        doubt=""
        if witnessed
        else f"One end cannot prove who sent a packet. Capture on {first.sender} at the same time: if no RST leaves "
        "there, it is the path.",
    )


def _whereabouts(forged: pd.DataFrame) -> str:
    nearer = (forged["ttl"] - forged["usual_ttl"])[forged["other_ttl"]]
    if nearer.nunique() != 1 or not 0 < nearer.iat[0] < _MAX_ROUTERS:
        return ""
    return f"By their TTL, the resets start {count(nearer.iat[0], 'router')} nearer than the peer's own packets do."


def _evidence(t: Tables, forged: pd.DataFrame) -> Iterator[Evidence]:
    for row in forged[:_MAX_CITED].itertuples():
        yield cite(
            t, row, f"A RST in the name of {row.sender} (client port {client_port(row)}): {signs_of_forgery(row)}."
        )
