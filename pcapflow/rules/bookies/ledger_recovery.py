"""A broker takes over ledgers that their last owner left open.

## What was seen
A broker fenced ledgers on their bookies, and read them to their end in order to close them.

## Why it matters
An unload or an orderly stop closes a topic's ledgers. So the last owner died, or lost its ZooKeeper session. Entries
that a recovery finds are kept, although their producer may have had no receipt and will send them again.

## What else looks the same
A topic that is loaded for the first time since a crash long ago. Auto-recovery also fences the open ledgers of a lost
bookie; it serves no clients and writes no new ledgers, and is not reported.

## How to confirm it
ZooKeeper logs `Expiring session` for the last owner shortly before. That broker's log ends abruptly, or tells of the
lost session.

## What to change
Find out what happened to the last owner. The recovery itself needs nothing, unless `bookie-errors` says that it hangs.
"""

import numpy as np
import pandas as pd

from pcapflow.analysis.bouts import bouts
from pcapflow.analysis.paths import paths, with_path
from pcapflow.analysis.recoveries import recovery_reads
from pcapflow.analysis.replicas import plain_calls
from pcapflow.analysis.requests import requests
from pcapflow.model.finding import Confidence, Finding, Remedy, Scope, Severity
from pcapflow.model.text import printable
from pcapflow.model.timers import BACKOFF_S
from pcapflow.model.words import clock, count, listing, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.case import Case, Results
from pcapflow.rules.links import a_server, a_topic, during
from pcapflow.rules.parts import cite, first_row, last_row, scope


def _not_its_bookies(symptom: Scope, cause: Scope) -> bool:
    """The wire does not say whose ledgers they were, so any other server that failed just then will do."""
    return not a_server(symptom, cause)


EXPLAINED_BY = during(_not_its_bookies, "broker-died", "metadata-session-lost", "server-stalled", "peer-unreachable")
EXPLAINS = during(a_topic, "duplicate-messages")

# Each topic is taken over at its first lookup, and clients back off between lookups.
_APART_S = 2 * BACKOFF_S


def check(t: Tables, case: Case) -> Results:
    yield from blind.unreadable(t, "bookkeeper")
    reads = recovery_reads(t).dropna(subset="ledger")
    if len(reads):
        reads = reads[reads["client_host"].isin(_brokers(t))]
        yield from (_finding(t, rows) for rows in bouts(reads.assign(all=0), "all", _APART_S))


def _brokers(t: Tables) -> set[str]:
    p, writing = paths(t), plain_calls(t, "ADD_ENTRY", ["stream"])["stream"].unique()
    return {*p["server_host"][p["service"] == "pulsar"], *p["client_host"][writing]}


def _topics(t: Tables, reads: pd.DataFrame) -> list[str]:
    """A topic is loaded for its first producer or consumer, whose request waits for the recovery."""
    asked = requests(t)
    asked = with_path(t, asked[asked["command"].isin(("PRODUCER", "SUBSCRIBE"))].dropna(subset=["wait_s", "topic"]))
    asked = asked[asked["server_host"].isin(reads["client_host"])]
    moments = np.sort(reads["serial"].to_numpy())
    waited = moments.searchsorted(asked["serial"]) < moments.searchsorted(asked["reply_serial"].to_numpy(np.int64))
    return sorted(set(asked["topic"][waited]))


def _finding(t: Tables, reads: pd.DataFrame) -> Finding:
    first, last, brokers = first_row(reads), last_row(reads), sorted(set(reads["client_host"]))
    ledgers, finished = reads["ledger"].nunique(), reads["ledger"][reads["finished"]].nunique()
    span, topics = seconds((last.time_ns - first.time_ns) / 1e9), _topics(t, reads)
    harm = f"From {clock(first.time_ns)} UTC, recovery finished for {finished:,} of {count(ledgers, 'ledger')}"
    harm += f" within {span}." if finished else "."
    if topics:
        harm += f" Clients waited for that on {printable(listing(topics, 2))}."
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.LIKELY,
        title=f"{listing(brokers)} took over {count(ledgers, 'ledger')} left open by a broker that died or lost its "
        "ZooKeeper session.",
        subjects=(),  # The last owner is at fault, and this wire does not name it.
        metrics={"ledgers": ledgers, "recovered": finished},
        scope=scope(t, first.time_ns, last.time_ns, reads["stream"], topics),
        harm=harm,
        why="A broker that hands a topic over closes its ledgers. One left open has to be fenced against further "
        "writes and read to its end before the topic can load.",
        evidence=(cite(t, first, f"{first.client_host} fences ledger {first.ledger} on {first.bookie}."),),
        remedy=Remedy(
            now=f"Look in ZooKeeper's log for `Expiring session` shortly before {clock(first.time_ns)} UTC, and read "
            "the log of the broker that it belonged to.",
            for_good="Remove what killed or paused that broker. Stop brokers with SIGTERM.",
            test="Capture while a broker is stopped. No ledger should be fenced.",
        ),
        doubt="A topic that is loaded for the first time since a crash long ago looks the same.",
    )
