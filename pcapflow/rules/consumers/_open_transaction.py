"""Whether it was an open transaction that stopped a subscription's deliveries, and what to say then."""

from dataclasses import replace

import pandas as pd

from pcapflow.analysis.sessions import producer_sessions
from pcapflow.analysis.transactions import transaction_ends, transaction_starts
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.words import duration
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.consumers._subscription import Subscription, in_order

# Even a busy broker resumes within this time of a transaction's end.
_RESUMES_NS = 5 * 10**9
# A transaction's default timeout. One that its producer ends sooner is ordinary.
_ORDINARY_S = 60


def blame_transaction(
    sub: Subscription, stop: Finding, who: str, waiting: pd.DataFrame, sent: pd.DataFrame, end_ns: int
) -> Finding | None:
    """`stop`, told anew. `waiting` are the rows of `publishes` that it held until `end_ns`, and `sent` its lane's."""
    t, passed = sub.t, sent[sent["time_ns"] < end_ns]
    opener, ends = _first_in_the_way(t, waiting, passed, end_ns), transaction_ends(t)
    if len(opener):
        end = ends[ends["transaction"].isin(opener["transaction"])]
        producer, confidence = tuple(opener["label"]), Confidence.CERTAIN
    else:
        # One from before the capture shows only by its end, with which the first deliveries come.
        end = ends[ends["old"] & ends["time_ns"].between(end_ns - _RESUMES_NS, end_ns)]
        producer, confidence = (), Confidence.LIKELY
        if end.empty or len(passed) or end_ns >= t.end_ns:
            return None
    length_s, lasting = stop.metrics["stalled_s"], end_ns >= t.end_ns
    return replace(
        stop,
        severity=Severity.INFO if len(end) and length_s <= _ORDINARY_S else Severity.WARNING,
        confidence=confidence,
        title=f"An open transaction{f' of producer {producer[0]}' if producer else ''} held back all deliveries to "
        f"{who} for {'at least ' * lasting}{duration(length_s)}.",
        subjects=(*producer, *filter(None, [sub.topic])),
        why="A broker delivers nothing that it stored after the first message of an open transaction, whoever "
        "published it.",
        evidence=in_order(
            sub.cite(opener, "The transaction's first message."),
            sub.cite(end, "The transaction ends."),
            list(stop.evidence),
        ),
        remedy=Remedy(
            now="`pulsar-admin transactions slow-transactions --time 10s` lists those that are open." * lasting,
            for_good="Keep transactions short, and give them a short timeout: a dead producer's stays open until then.",
            test="In `pulsar-admin topics stats`, ongoingTxnCount should come back to 0 within moments.",
        ),
        doubt="" if producer else "It began before the capture, and may have been on another topic.",
    )


def _first_in_the_way(t: Tables, waiting: pd.DataFrame, passed: pd.DataFrame, end_ns: int) -> pd.DataFrame:
    """The row of `transaction_starts`, if any, that lies behind all that was `passed` and before what is `waiting`."""
    starts, first = transaction_starts(t), waiting.iloc[0]
    topic = producer_sessions(t)["topic"][first["session"]]
    in_the_way = (
        ((starts["ledger"] == first["ledger"]) | (starts["topic"] == topic))
        & (starts["time_ns"] <= first["time_ns"])
        & (starts["end_ns"] >= end_ns - _RESUMES_NS)
    )
    if len(passed):
        # One that timed out has no end on the wire, but delivery has gone past it.
        ledger = passed["ledger"].max()
        entry = passed["entry"][passed["ledger"] == ledger].max()
        in_the_way &= (starts["ledger"] > ledger) | ((starts["ledger"] == ledger) & (starts["entry"] > entry))
    return starts[in_the_way].head(1)
