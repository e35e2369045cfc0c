"""Consumers got nothing, for a reason that needs no action.

## What was seen
A consumer subscribed and was sent no entry on any partition. It was a Failover standby, had a lower priority, owned no
key that was published, asked for nothing, or there was nothing left for it. The broker's own readers are left out.

## Why it matters
It does no harm, but it is often taken for a fault.

## What else looks the same
A consumer that is blocked behind another, or whose peers hoard messages, has a finding of its own.
`pcapflow consumers` gives the reason for every consumer that got nothing, and says so where the capture cannot tell.

## How to confirm it
In `pulsar-admin topics stats`, see `activeConsumerName`, `availablePermits` and `msgInCounter`.

## What to change
Nothing, unless the consumer was meant to get messages. Then check its topic, subscription type and priority.
"""

import numpy as np
import pandas as pd

from pcapflow.analysis.fates import fates
from pcapflow.analysis.groups import groups
from pcapflow.analysis.peers import peers
from pcapflow.analysis.starvation import Reason, reasons
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.words import count, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import parts
from pcapflow.rules.case import Case, Results
from pcapflow.rules.consumers._hoards import hoards
from pcapflow.rules.consumers._sight import not_checked
from pcapflow.rules.consumers._thresholds import ONE_TURN

_HARMLESS = (
    Reason.STANDBY,
    Reason.LOWER_PRIORITY,
    Reason.OUT_OF_RANGE,
    Reason.NO_KEY,
    Reason.NO_PERMITS,
    Reason.PEERS_TOOK_ALL,
    Reason.ONLY_DELAYED,
    Reason.NOTHING_PUBLISHED,
)
_SYSTEM_TOPICS = r"/__[^/]*$|://pulsar/|/healthcheck$"
# Nobody wonders about a consumer that was there for less.
_LEAST_S = 1


def check(t: Tables, case: Case) -> Results:
    yield from not_checked(t)
    s = peers(t).assign(reason=reasons(t))
    s = s[s["reason"].isin(_HARMLESS).groupby(s["member"]).transform("all")]
    s = s[~s["whole_topic"].str.contains(_SYSTEM_TOPICS, na=True) & (s["end_ns"] - s["time_ns"] >= _LEAST_S * 1e9)]
    if len(s):
        s = s[~_deprived(t, s)]
    if s.empty:
        return
    # Of a consumer's partitions, one that had messages says the most.
    idle = s.sort_values("reason", key=lambda texts: texts.map(_HARMLESS.index), kind="stable").drop_duplicates(
        "member"
    )
    by_reason = idle.groupby("reason", sort=False)
    answers = "; ".join(f"{listing(own['label'].unique(), most=2)} ({reason})" for reason, own in by_reason)
    yield Finding(
        severity=Severity.INFO,
        confidence=Confidence.LIKELY,
        title=f"{count(len(idle), 'consumer')} got nothing: {answers}.",
        subjects=tuple(idle["label"].unique()),
        metrics={"consumers": len(idle)},
        scope=parts.scope(t, s["time_ns"].min(), s["end_ns"].max(), s["stream"], s["topic"]),
        harm=f"None seen, on {listing(idle['whole_topic'].unique(), most=2)}.",
        evidence=tuple(parts.cite(t, row, f"{row.label} subscribes.") for row in by_reason.head(1).itertuples()),
        remedy=Remedy(),
    )


def _deprived(t: Tables, s: pd.DataFrame) -> pd.Series:
    """Sessions whose reason is true but not harmless, because messages were hoarded or not routed by their own keys."""
    group, g = fates(t)["group"].to_numpy(), groups(t)
    mixed = t.batch_keys["delivery"][t.batch_keys["delivery"].duplicated()]
    entries, keyless = (np.bincount(own, minlength=len(g)) for own in (group, group[t.deliveries["key_hash"].isna()]))
    # A consumer that saw more than one turn go to each peer was passed over.
    turn = ONE_TURN * (g["members"] - 1) * g["partitions"]
    misrouted = s["group"].isin(group[mixed]) | s["group"].isin(g.index[keyless > turn])
    passed_over = s["group"].isin([*g.index[entries > turn], *(sub.group for sub, _ in hoards(t))])
    return ((s["reason"] == Reason.NO_KEY) & misrouted) | ((s["reason"] == Reason.PEERS_TOOK_ALL) & passed_over)
