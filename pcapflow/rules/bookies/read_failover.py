"""Reads that one bookie failed are repeated on another.

## What was seen
A bookie left a read unanswered, refused it or closed its connection, and the same entry was then asked of another.

## Why it matters
Pulsar asks one replica at a time, with speculative reads off. Each read from a silent bookie holds its subscription up
for the whole timeout, 30 s by default, although other bookies have the entry.

## What else looks the same
A speculative read, where those are on: it costs only its own short delay. A read that fails at once, as from a bookie
that was stopped or lacks the entry, delays nobody and is only noted.

## How to confirm it
The broker logs read timeouts with the bookie's address, and the subscription's backlog stands still meanwhile.

## What to change
Fix the bookie. Set `bookkeeperClientSpeculativeReadTimeoutInMillis` in broker.conf, so that a second replica is asked
long before the timeout.
"""

import pandas as pd

from pcapflow.analysis.publishes import publishes
from pcapflow.analysis.replicas import read_failovers
from pcapflow.analysis.sessions import producer_sessions
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.text import printable
from pcapflow.model.words import clock, count, listing, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.bookies._moves import TIMEOUT_S, fate, proof
from pcapflow.rules.case import Case, Results
from pcapflow.rules.links import OUTAGES, a_server, during
from pcapflow.rules.outcomes import SLOW_S
from pcapflow.rules.parts import connection_names, first_row, scope

EXPLAINED_BY = during(a_server, *OUTAGES, "bookie-errors", "slow-bookie")

# A client tries the next replica at once. A read long after a failure is a new one.
_RETRY_NS = 2 * 10**9


def check(t: Tables, case: Case) -> Results:
    yield from blind.unreadable(t, "bookkeeper")
    moved = read_failovers(t, SLOW_S)
    if len(moved):
        moved = moved[(moved["how"] == "silent") | (moved["time_ns_next"] - moved["failed_ns"] < _RETRY_NS)]
        yield from (_finding(t, rows) for _, rows in moved.groupby("bookie", observed=True))


def _finding(t: Tables, moved: pd.DataFrame) -> Finding:
    worst = first_row(moved.sort_values("delay_s", ascending=False, kind="stable"))
    sent, start_ns = publishes(t), moved["time_ns"].min()
    sessions = sent["session"][sent["ledger"].isin(moved["ledger"].unique())].unique()
    topics = sorted(set(producer_sessions(t)["topic"].reindex(sessions).dropna()))
    readers = connection_names(t, t.deliveries["stream"][t.deliveries["ledger"].isin(moved["ledger"])].unique())
    served = (moved["status_next"] == "EOK").sum()
    what = printable(listing(topics, 2)) or count(moved["ledger"].nunique(), "ledger")
    now = f"Read the log of {worst.bookie} from {clock(start_ns)} UTC."
    return Finding(
        severity=Severity.WARNING if worst.delay_s >= SLOW_S else Severity.INFO,
        confidence=Confidence.CERTAIN,
        title=f"{count(len(moved), 'read')} went to another bookie after up to {seconds(worst.delay_s)}, because "
        f"{worst.bookie} {fate(worst)}.",
        subjects=(worst.bookie,),
        metrics={"reads": len(moved), "longest_wait_s": worst.delay_s},
        scope=scope(t, start_ns, moved["time_ns_next"].max(), moved["stream"], topics, sufferers=readers),
        harm=f"From {clock(start_ns)} UTC, readers of {what} "
        f"waited up to {seconds(worst.delay_s)}. The next bookie served {served:,} of {count(len(moved), 'read')}.",
        evidence=tuple(proof(t, worst, "asked of", "it is asked of")),
        remedy=Remedy(now=now)
        if worst.delay_s < TIMEOUT_S
        else Remedy(
            now=now,
            for_good="Have a second replica asked sooner. In broker.conf, then restart the broker:\n"
            "  bookkeeperClientSpeculativeReadTimeoutInMillis=2000",
            test="Pause one bookie while a consumer reads a backlog. Reads should move on after 2 s.",
        ),
    )
