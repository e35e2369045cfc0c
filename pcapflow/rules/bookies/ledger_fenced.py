"""A broker goes on writing to ledgers that have been taken from it.

## What was seen
Bookies answered a broker's adds with EFENCED: another client had fenced those ledgers.

## Why it matters
The broker has lost its topics, usually with its ZooKeeper session, and does not know yet. Its producers get
PersistenceError although the bookies are healthy, and what they send again may be stored twice.

## What else looks the same
Auto-recovery fences the open ledgers of a bookie that it takes for lost. The broker then keeps its topics, and opens
new ledgers.

## How to confirm it
ZooKeeper logs `Expiring session` for this broker shortly before. A capture that includes ZooKeeper's port, usually
2181, shows it too.

## What to change
Find what kept the broker from ZooKeeper: a long pause, or the path between them.
"""

import pandas as pd

from pcapflow.analysis.bouts import bouts
from pcapflow.analysis.paths import with_path
from pcapflow.analysis.requests import bookie_calls
from pcapflow.model.finding import Confidence, Finding, Remedy, Scope, Severity
from pcapflow.model.words import clock, count
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.bookies._clients import turned_away
from pcapflow.rules.case import Case, Results
from pcapflow.rules.links import LAG_NS, a_server, a_sufferer, during
from pcapflow.rules.parts import cite, connection_names, first_row, scope


def _its_broker_failed(symptom: Scope, cause: Scope) -> bool:
    brokers = {connection.partition(">")[0].rpartition(":")[0] for connection in symptom.connections}
    return brokers <= set(cause.hosts) and not a_server(symptom, cause)


EXPLAINED_BY = during(_its_broker_failed, "metadata-session-lost", "server-stalled", "peer-unreachable")
EXPLAINS = during(a_sufferer, "server-errors", "slow-publish") | during(a_server, "ledger-recovery")


def check(t: Tables, case: Case) -> Results:
    yield from blind.unreadable(t, "bookkeeper")
    calls = bookie_calls(t)
    if len(fenced := calls[calls["status"] == "EFENCED"]):
        yield from (_finding(t, rows) for rows in bouts(with_path(t, fenced), "client_host", LAG_NS / 1e9))


def _finding(t: Tables, fenced: pd.DataFrame) -> Finding:
    first, ledgers, clients = first_row(fenced), fenced["ledger"].nunique(), turned_away(t, fenced)
    end_ns = max([fenced["time_ns"].max(), *clients["time_ns"]])
    harm = f"From {clock(first.time_ns)} UTC, bookies refused {count(len(fenced), 'write')}."
    if len(clients):
        harm += f" Until {clock(end_ns)} UTC, the broker's clients got PersistenceError."
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.LIKELY,
        title=f"Broker {first.client_host} went on writing to {count(ledgers, 'ledger')} that it no longer owned.",
        subjects=(first.client_host,),
        metrics={"ledgers": ledgers, "errors": len(fenced)},
        scope=scope(
            t,
            first.time_ns,
            end_ns,
            fenced["stream"],
            filter(None, clients["topic"]),
            sufferers=connection_names(t, clients["stream"]),
        ),
        harm=harm,
        why="When a broker's ZooKeeper session expires, the next owner of its topics fences their ledgers: "
        "it has the bookies refuse any more writes to them.",
        evidence=(cite(t, first, f"{first.bookie} answers this write to ledger {first.ledger} with EFENCED."),),
        remedy=Remedy(
            now=f"Look in ZooKeeper's log for `Expiring session` shortly before {clock(first.time_ns)} UTC, and for a "
            f"pause on {first.client_host}. The bookies are not at fault.",
            for_good="Remove what kept the broker from ZooKeeper.",
            test="Capture with ZooKeeper's port (usually 2181) in the filter. The broker's session should last.",
        ),
        doubt="Auto-recovery also fences ledgers, when it takes one of their bookies for lost. Its log would tell.",
    )
