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
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pcapflow.analysis.bouts import with_bouts
from pcapflow.analysis.refusals import UNLOADING, WISH, holder, refusals
from pcapflow.model.finding import Confidence, Remedy, Severity, Table
from pcapflow.model.ids import Endpoint
from pcapflow.model.merging import InAnyCase, Names
from pcapflow.model.metrics import Total
from pcapflow.model.text import printable
from pcapflow.model.timers import BACKOFF_S, REQUEST_TIMEOUT_S
from pcapflow.model.words import duration, joined, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.clients._errors import BUSY, OF_THE_BROKER, advice
from pcapflow.rules.links import CUTS, a_connection, a_topic, during
from pcapflow.rules.parts import cite, endpoints, first_row, last_row, scope, total
from pcapflow.rules.result import Case, Result, Results
from pcapflow.rules.rows import Rows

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


@dataclass(frozen=True, kw_only=True, eq=False)
class ServerErrors(Result):
    refusals: Total
    error: str
    wishes: Names[str]
    hosts: Names[Endpoint]
    brokers: Names[Endpoint]
    holders: Names[Endpoint]  # of what a busy error refuses
    still_refused: InAnyCase | None  # at the end. None for SENDs

    def title(self) -> str:
        what = self.wishes[0] if len(self.wishes) == 1 else "requests"
        return (
            f"{listing(self.brokers, 2)} refused {what} from {listing(self.hosts, 2)} {self.refusals} times with "
            f"{self.error}."
        )

    def harm(self) -> str:
        end = "The capture does not show the refusals end." if self.still_refused else "They were granted in the end."
        return joined(
            f"From {self.onset}, {self.refusals.of('request')} failed in {duration(self.span_s)}.",
            "" if self.still_refused is None else end,
        )

    def table(self) -> Table | None:
        return super().table() if self.rows and len(self.rows.cells) > 1 else None

    def why(self) -> str:
        if self.error not in BUSY:
            return ""
        place = "producer name or topic" if self.error == "ProducerBusy" else "subscription"
        if self.holders:
            return f"The {place} is already held from {self.holders}."
        return f"The capture does not show who holds the {place}. `pulsar-admin topics stats` does."

    def remedy(self) -> Remedy:
        return Remedy(now=advice(self.error), test="The same request should then succeed the first time.")


def check(t: Tables, case: Case) -> Results:
    yield from blind.unreadable(t, "pulsar")
    if t.commands["error"].count() < _MIN_REFUSALS:
        return
    for _, own in _lasting(_without_questions(t, refusals(t))).groupby("error"):
        yield _result(t, own)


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
    what = {"SUBSCRIBE": f"subscription {row.wanted}", "PRODUCER": f"producer {row.wanted}".strip()}.get(
        row.command, row.command
    )
    return printable(f"{what} on {row.topic}" if row.topic else what)


def _result(t: Tables, own: pd.DataFrame) -> ServerErrors:
    first, last = first_row(own), last_row(own)
    hosts, brokers, topics = endpoints(own["client_host"]), endpoints(own["server"]), set(own["topic"]) - {""}
    wishes = own.assign(total=own.groupby(WISH)["serial"].transform("size")).drop_duplicates(WISH)
    reason = _JAVA_PACKAGE.sub("", first.reason) if isinstance(first.reason, str) else ""
    said = f": {printable(reason[:_MAX_REASON])}" if reason else "."
    evidence = [cite(t, first, f"{first.server} answers {first.error}{said}"), cite(t, last, "The last refusal.")]
    streams, holders = [*own["stream"]], Names[Endpoint]()
    if first.error in BUSY:
        held = pd.concat(holder(t, row) for row in wishes.head(_MAX_HOLDERS).itertuples()).drop_duplicates("client")
        streams, holders = [*streams, *held["stream"]], endpoints(held["client"])
        evidence[:0] = (cite(t, row, f"{row.client} is the holder.") for row in held.head(1).itertuples())
    rows = ((wish.client_host, _wanted(wish), wish.total) for wish in wishes.itertuples())
    return ServerErrors(
        severity=Severity.WARNING,
        confidence=Confidence.CERTAIN,
        variant=first.error,
        subjects=brokers if first.error in OF_THE_BROKER else Names((*holders, *hosts)),
        scope=scope(t, first.time_ns, last.time_ns, streams, topics),
        evidence=tuple(evidence),
        rows=Rows.of(("Host", "Request", "Refusals"), rows, key_columns=2),
        refusals=total(t, own),
        error=first.error,
        wishes=Names(map(_wanted, wishes.itertuples())),
        hosts=hosts,
        brokers=brokers,
        holders=holders,
        still_refused=None if first.command == "SEND" else InAnyCase(not own["cleared"].all()),
    )
