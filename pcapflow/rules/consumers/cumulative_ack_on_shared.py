"""A consumer acknowledges cumulatively on a Shared or Key_Shared subscription, and the broker ignores it.

## What was seen
A cumulative ACK on a subscription that SUBSCRIBE called Shared or Key_Shared. Where SUBSCRIBE was missed, the type
shows in entries that are dealt to several consumers in turn.

## Why it matters
The broker logs the ACK and acknowledges nothing, yet reports success if a receipt was asked for. The backlog grows, the
messages come again after every reconnect, and delivery stops at the limit on unacknowledged messages.

## What else looks the same
Nothing, if SUBSCRIBE was captured. The Java, C++ and Go clients refuse such an ACK themselves, so it comes from another
library.

## How to confirm it
In `pulsar-admin topics stats`, the consumer's `unackedMessages` rises although the application acknowledges.

## What to change
Acknowledge each message individually, or use an Exclusive or Failover subscription.
"""

import pandas as pd

from pcapflow.analysis.fates import is_kind
from pcapflow.analysis.groups import groups
from pcapflow.analysis.peers import by_session
from pcapflow.analysis.sessions import acks
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.pulsar_tables import SHARED_TYPES, SOLE_TYPES, AckKind
from pcapflow.model.words import clock, count
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.case import Case, Results
from pcapflow.rules.consumers._charts import tally_chart
from pcapflow.rules.consumers._sight import not_checked
from pcapflow.rules.consumers._subscription import Subscription, in_order

# A Failover subscription comes back to an earlier consumer now and then, but not this often within one ledger.
_TURNS = 10


def check(t: Tables, case: Case) -> Results:
    yield from not_checked(t)
    g, a = groups(t), acks(t)
    a = a[is_kind(a, AckKind.CUMULATIVE)]
    a = a[~pd.Index(by_session(t, a, "subscription_type")).isin(SOLE_TYPES)]  # Segments may differ in type.
    kind = g["subscription_type"]
    shares = kind.isin(SHARED_TYPES) | (kind.isna() & (g["members"] > 1))
    a = a[shares.to_numpy(bool)[by_session(t, a, "group")]]
    for group, own in a.groupby(by_session(t, a, "group")):
        sub = Subscription(t, group)
        if pd.notna(sub.facts.subscription_type) or _dealt_in_turn(sub):
            yield _finding(sub, own)


def _dealt_in_turn(sub: Subscription) -> bool:
    sent = sub.sent[["session"]].join(sub.t.deliveries[["ledger", "entry"]]).drop_duplicates(["ledger", "entry"])
    takers = sent.sort_values(["ledger", "entry"]).groupby("ledger")["session"]
    turns = (takers.diff() != 0).groupby(sent["ledger"]).sum() - takers.nunique()
    return bool((turns >= _TURNS).any())


def _finding(sub: Subscription, ignored: pd.DataFrame) -> Finding:
    t, said = sub.t, pd.notna(sub.facts.subscription_type)
    senders = list(dict.fromkeys(by_session(t, ignored, "member")))
    sent = sub.sent[sub.sent["member"].isin(senders)]
    individually = (sent["ack"] >= 0) & is_kind(t.acks, AckKind.INDIVIDUAL)[sent["ack"]]
    left = sent[~individually].join(t.deliveries[["ledger", "entry"]]).drop_duplicates(["ledger", "entry"])
    start_ns, end_ns, messages = ignored["time_ns"].min(), ignored["time_ns"].max(), left["messages"].sum()
    return Finding(
        severity=Severity.CRITICAL if messages else Severity.WARNING,
        confidence=Confidence.CERTAIN if said else Confidence.LIKELY,
        title=f"{sub.names(senders)} sent {count(len(ignored), 'cumulative acknowledgement')} on a "
        f"{sub.facts.subscription_type if said else 'shared'} subscription, where the broker ignores them.",
        subjects=sub.labels(senders),
        metrics={"acks": len(ignored), "messages": messages},
        scope=sub.scope(start_ns, end_ns),
        harm=f"From {clock(start_ns)} UTC, {count(messages, 'message')} stayed unacknowledged. They remain in the "
        f"backlog, and come again after a reconnect.\n{sub.where}",
        why="A cumulative acknowledgement would cover other consumers' messages, so the broker drops it. The client "
        "sees no error.",
        evidence=in_order(
            sub.cite(sub.sessions[sub.sessions["announced"]], f"SUBSCRIBE asks for {sub.facts.subscription_type}."),
            sub.cite(ignored, "The first cumulative acknowledgement."),
            sub.cite(ignored.tail(1), "The last one."),
        ),
        remedy=Remedy(
            now="Expect everything since the last individual acknowledgement to be delivered again at a restart.",
            for_good="Acknowledge each message individually, or use an Exclusive or Failover subscription.",
            test="In `pulsar-admin topics stats`, unackedMessages and msgBacklog should fall.",
        ),
        doubt="" if said else "SUBSCRIBE was missed. The type is inferred from entries dealt to consumers in turn.",
        charts=(tally_chart(t, "Messages left unacknowledged", "Entries", {"Delivered": left["time_ns"]}),)
        * bool(messages),
    )
