"""One producer's message is stored more than once.

## What was seen
The same entry, by producer name, sequence id, publish time and checksum, has two message ids in one topic. Consumers
were sent both, or receipts gave both, or the ids in the receipts skip just as many entries as were sent again.

## Why it matters
Every subscription gets each copy as a new message, with a redelivery count of 0.

## What else looks the same
A redelivery, which keeps its message id, and chunks or a restarted producer, which reuse a sequence id for other bytes.
None of them is counted. Where only skipped ids show it, a producer outside the capture may have taken those ids.

## How to confirm it
Read both ids with `pulsar-admin topics get-message-by-id`, and compare them.

## What to change
A producer or replicator must send again what it has no receipt for. Turn deduplication on for the namespace, in the
target cluster for a replicator, or make the consumers idempotent.
"""

import pandas as pd

from pcapflow.analysis.copies import resends, stored_again
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.text import printable
from pcapflow.model.words import clock, count, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.case import Case, Results
from pcapflow.rules.clients._unseen import unseen_producers
from pcapflow.rules.links import OUTAGES, a_topic, during
from pcapflow.rules.parts import cite, cite_packet, first_row, scope

EXPLAINED_BY = during(a_topic, *OUTAGES, "reconnect-loop")


def check(t: Tables, case: Case) -> Results:
    yield from blind.unreadable(t, "pulsar") if len(t.deliveries) else unseen_producers(t)
    if len(copies := stored_again(t)):
        yield _finding(t, copies)


def _finding(t: Tables, copies: pd.DataFrame) -> Finding:
    first, messages = first_row(copies), copies["messages"].fillna(1).sum()
    sent = resends(t)[resends(t)["checksum"].isin(copies["checksum"])]
    names, topics = sorted(copies["origin"].unique()), sorted({*copies["topic"].dropna(), *sent["topic"].dropna()})
    inferred = copies["proof"] == "counted"
    if replicated := sent.index.isin(t.replicated["send"]).any():
        why = "A replicator sent again what it had no receipt for, and this cluster does not deduplicate."
    elif len(sent):
        why = "The producer sent again what it had no receipt for, and the topic does not deduplicate."
    else:
        why = "The SENDs are not in this capture. The usual cause is a resend after a lost connection."
    was = f"is {first.proof} as {first.first_ledger}:{first.first_entry}"
    if first.proof == "counted":
        was = "gets no receipt"
    note = f"Sequence id {first.sequence_id} of {printable(first.origin)} {was}."
    start_ns = copies["first_time_ns"].min()
    # It is the producers' connections whose trouble can explain it.
    seen = sent if len(sent) else copies
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.LIKELY if inferred.any() else Confidence.CERTAIN,
        title=f"{count(messages, 'message')} from producer {printable(listing(names, 2))} "
        f"{'was' if messages == 1 else 'were'} stored again under {'a new id' if messages == 1 else 'new ids'}.",
        subjects=(*names, *topics),
        metrics={"messages": messages},
        scope=scope(
            t,
            seen.drop_duplicates("checksum", keep="last")["time_ns"].min(),
            seen["time_ns"].max(),
            seen["stream"],
            topics,
        ),
        harm=f"From {clock(start_ns)} UTC, every subscription of {printable(listing(topics, 2)) or 'the topic'} gets "
        f"at least {count(messages, 'message')} too many.",
        why=why,
        evidence=(
            cite_packet(t, first.first_stream, first.first_serial, first.first_time_ns, note),
            cite(t, first, f"The same entry again, stored as {first.ledger}:{first.entry}."),
        ),
        remedy=Remedy(
            now="Check what the consumers did with the second copies.",
            for_good=f"Make consumers idempotent, or deduplicate{' in the target cluster' * bool(replicated)}:"
            "\n  pulsar-admin namespaces set-deduplication TENANT/NAMESPACE --enable",
            test="Cut the connection while publishing. Repeats should get receipts with the id -1:-1.",
        ),
        doubt="First copies are inferred from ids that the receipts skip. A consumer would show them."
        * bool(inferred.any()),
    )
