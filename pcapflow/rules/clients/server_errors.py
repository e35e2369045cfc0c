"""The broker keeps refusing requests.

## What was seen
A client asked for the same thing several times, and got the same error each time. For ProducerBusy and ConsumerBusy the
finding names the connection that holds the producer name or the subscription.

## Why it matters
Client libraries retry many errors quietly, so the application just waits, or sees a timeout that hides the reason.

## What else looks the same
A standby that waits on purpose for an Exclusive subscription or a producer name. The errors of an unload are counted
only if they last, and questions about a schema or a topic that need not exist are not counted.

## How to confirm it
The broker logs each refusal. `pulsar-admin topics stats TOPIC` lists the connected producers and consumers with their
addresses.

## What to change
That depends on the error, and the finding says it: unique producer names, a Failover or Shared subscription, fresh
credentials, a permission, a smaller backlog, or a compatible schema.
"""

import re
from typing import Any

import pandas as pd

from pcapflow.analysis.bouts import with_bouts
from pcapflow.analysis.refusals import UNLOADING, WISH, holder, refusals
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.text import printable
from pcapflow.model.timers import BACKOFF_S, REQUEST_TIMEOUT_S
from pcapflow.model.words import clock, count, duration, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.case import Case, Results
from pcapflow.rules.clients._errors import BUSY, OF_THE_BROKER, advice
from pcapflow.rules.links import CUTS, a_connection, a_topic, during
from pcapflow.rules.parts import cite, first_row, last_row, scope, table

EXPLAINED_BY = during(a_topic, *CUTS, "fin-lost", "bookie-errors", "metadata-session-lost") | during(
    a_connection, "malformed-frame", "version-skew"
)

# Once or twice is an application finding something out.
_MIN_REFUSALS = 3
# A client that keeps trying is back by then.
_MAX_GAP_S = BACKOFF_S + 10
# After a reconnect the broker takes 5 s to evict the client's own old connection.
_CLEARS_S = 10
# An unload is over well within a client's operation timeout.
_UNLOAD_S = REQUEST_TIMEOUT_S
# The broker's text may be a whole stack trace.
_MAX_REASON = 200
_JAVA_PACKAGE = re.compile(r"\b(?:org|java|io|com)\.(?:[a-z0-9]+\.)+(?=[A-Z])")
# Each costs a search of the commands, and a finding names only a few.
_MAX_HOLDERS = 8


def check(t: Tables, case: Case) -> Results:
    yield from blind.unreadable(t, "pulsar")
    if t.commands["error"].count() < _MIN_REFUSALS:
        return
    for _, own in _lasting(_without_questions(t, refusals(t))).groupby("error"):
        yield _finding(t, own)


def _without_questions(t: Tables, r: pd.DataFrame) -> pd.DataFrame:
    """Clients ask whether a schema or a dead-letter topic exists, and replicators whether a topic does."""
    in_use = t.commands["topic"][t.commands["command"].isin(("PRODUCER", "SUBSCRIBE"))].astype("str")
    absent = (r["error"] == "TopicNotFound") & (r["command"] == "PARTITIONED_METADATA")
    optional = r["topic"].str.contains("-DLQ|-RETRY|/__") | r["topic"].isin(in_use)
    return r[(r["command"] != "GET_SCHEMA") & ~(absent & optional)]


def _lasting(r: pd.DataFrame) -> pd.DataFrame:
    """Refusals that came too often and for too long to be routine, with whether they `cleared` in the end."""
    passing = r["error"].isin(("ServiceNotReady", "TooManyRequests")) | r["reason"].str.contains(UNLOADING, case=False)
    passing &= r["error"] != "ProducerFenced"
    # Each success ends a run of errors that pass, or many unloads would add up.
    r = r.assign(passing=passing, run=r["granted_ns"].where(passing | r["error"].isin(BUSY)))
    r = with_bouts(r, [*WISH, "error", "run"], _MAX_GAP_S)
    r["cleared"] = (r["granted_ns"].notna() & (r["command"] != "SEND")).groupby(r["bout"]).transform("last")
    needed_s = (r["cleared"] * _CLEARS_S).mask(r["passing"], _UNLOAD_S)
    return r[(r["times"] >= _MIN_REFUSALS) & (r["span_s"] >= needed_s)]


def _wanted(row: Any) -> str:
    name = row.wish.partition(" ")[2]
    what = {"SUBSCRIBE": f"subscription {name}", "PRODUCER": f"producer {name}".strip()}.get(row.command, row.command)
    return printable(f"{what} on {row.topic}" if row.topic else what)


def _finding(t: Tables, own: pd.DataFrame) -> Finding:
    first, last = first_row(own), last_row(own)
    hosts, brokers, topics = (sorted(set(own[column]) - {""}) for column in ("client_host", "server", "topic"))
    wishes = own.assign(total=own.groupby(WISH)["serial"].transform("size")).drop_duplicates(WISH)
    reason = _JAVA_PACKAGE.sub("", first.reason) if isinstance(first.reason, str) else ""
    said = f": {printable(reason[:_MAX_REASON])}" if reason else "."
    evidence = [cite(t, first, f"{first.server} answers {first.error}{said}"), cite(t, last, "The last refusal.")]
    subjects, streams, why = brokers if first.error in OF_THE_BROKER else hosts, [*own["stream"]], ""
    if first.error in BUSY:
        held = pd.concat(holder(t, row) for row in wishes.head(_MAX_HOLDERS).itertuples()).drop_duplicates("client")
        subjects, streams = [*held["client"], *hosts], [*streams, *held["stream"]]
        place = "producer name or topic" if first.error == "ProducerBusy" else "subscription"
        why = f"The capture does not show who holds the {place}. `pulsar-admin topics stats` does."
        if len(held):
            why = f"The {place} is already held from {listing(held['client'])}."
            evidence.insert(0, cite(t, first_row(held), f"{first_row(held).client} is the holder."))
    what = _wanted(first) if len(wishes) == 1 else "requests"
    ended = "They were granted in the end." if own["cleared"].all() else "The capture does not show the refusals end."
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.CERTAIN,
        title=f"{listing(brokers, 2)} refused {what} from {listing(hosts, 2)} {len(own):,} times with {first.error}.",
        subjects=tuple(subjects),
        metrics={"refusals": len(own)},
        scope=scope(t, first.time_ns, last.time_ns, streams, topics),
        harm=f"From {clock(first.time_ns)} UTC, {count(len(own), 'request')} failed in "
        f"{duration((last.time_ns - first.time_ns) / 1e9)}. {ended * (first.command != 'SEND')}".strip(),
        table=table(
            ("Host", "Request", "Refusals"), ((w.client_host, _wanted(w), w.total) for w in wishes.itertuples())
        )
        if len(wishes) > 1
        else None,
        why=why,
        evidence=tuple(evidence),
        remedy=Remedy(now=advice(first.error), test="The same request should then succeed the first time."),
    )
