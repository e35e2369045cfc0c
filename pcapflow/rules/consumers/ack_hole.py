"""An entry stays unacknowledged long after later ones, and pins the backlog.

## What was seen
A consumer was sent an entry, and neither acknowledged it nor handed it back. It went on to acknowledge many later ones,
for far longer than any other message of that subscription took. Gaps in entry ids alone are not holes.

## Why it matters
The subscription's mark-delete position stops before the entry, so no later ledger can be deleted and the backlog quota
draws nearer. The broker stores a limited number of acknowledged ranges; the rest come again when the topic reloads.

## What else looks the same
One very long task beside quick ones. A negative acknowledgement, which stays in the client for 60 to 80 s by default.
A batch that compaction has thinned leaves a hole through no fault of the handler, and the finding says so.

## How to confirm it
In `pulsar-admin topics stats-internal`, the cursor's `markDeletePosition` stands just before the entry, and
`individuallyDeletedMessages` lists what follows it.

## What to change
Restart the consumer to have the entry redelivered. Make every path through the handler, exceptions included, end in an
acknowledgement or a negative one. On a compacted topic, acknowledge cumulatively.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pcapflow.analysis.fates import Fate, fates
from pcapflow.analysis.peers import peers
from pcapflow.analysis.quality import touches_a_gap
from pcapflow.analysis.spans import Axis
from pcapflow.columns.wire import Array
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.words import clock, count, duration, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import parts
from pcapflow.rules.case import Case, Results
from pcapflow.rules.consumers._charts import tally_chart
from pcapflow.rules.consumers._sight import not_checked, owing
from pcapflow.rules.consumers._subscription import Subscription, entry_id, in_order
from pcapflow.rules.links import HELD_BACK, a_subscription, whenever

EXPLAINED_BY = whenever(a_subscription, *HELD_BACK)

# Work done side by side finishes out of order, but seldom by this much.
_LEAST_S = 30
# By default a client holds a negative acknowledgement for 60 s, and up to a tick of 20 s more.
_NACK_HELD_S = 80
# It must also be far beyond the usual time to settle a message, and well beyond the longest.
_TIMES_USUAL, _TIMES_LONGEST = 10, 2
# Fewer later acknowledgements say too little of the consumer's habits.
_LEAST_LATER = 10


def check(t: Tables, case: Case) -> Results:
    yield from not_checked(t, _LEAST_S)
    f = fates(t)
    left = f[(f["settled_ns"] - f["done_ns"] >= _LEAST_S * 1e9) & f["fate"].isin((Fate.OPEN, Fate.ABANDONED))]
    if left.empty:
        return
    left = left[owing(t)[left["group"]] & ~_ack_may_be_missed(t, left)]
    for (group, thinned), own in left.groupby(["group", _may_be_thinned(t, left)]):
        if found := _judge(Subscription(t, group), own):
            yield _blame_compaction(found) if thinned else found


def _judge(sub: Subscription, left: pd.DataFrame) -> Finding | None:
    settled = sub.sent[sub.sent["fate"].isin((Fate.ACKED, Fate.RETURNED))]
    took = settled["settled_ns"] - settled["time_ns"]
    # A wait in the receiver queue is shared with the neighbours, so only time after being overtaken counts.
    longest = (settled["settled_ns"] - settled["done_ns"]).max()
    age = left["settled_ns"] - left["done_ns"]
    usual = min(took.median(), settled["settled_ns"].sort_values().diff().quantile(0.9))
    holes = left[(age >= _TIMES_USUAL * usual) & (age >= _TIMES_LONGEST * longest)]
    if holes.empty:
        return None
    first = parts.first_row(holes)
    on_lane, _ = sub.lane(sub.sessions["lane"][first.session])
    later = on_lane[(on_lane["fate"] == Fate.ACKED) & (on_lane.index > first.Index)]
    return _finding(sub, holes, later, took / 1e9) if len(later) >= _LEAST_LATER else None


def _may_be_thinned(t: Tables, left: pd.DataFrame) -> Array:
    """Whether it is a batch that was read compacted, or was opened and had members that are compacted out."""
    reads_compacted = (peers(t)["read_compacted"] == 1).to_numpy(bool, na_value=False)[left["session"]]
    remaining = t.batch_keys.groupby("delivery")["messages"].sum().reindex(left.index)
    thinned: Array = (((left["messages"] > 1) & reads_compacted) | (remaining < left["messages"])).to_numpy()
    return thinned


def _ack_may_be_missed(t: Tables, left: pd.DataFrame) -> Array:
    """Whether the capture lacks bytes from the client at the time when the acknowledgement was due."""
    axis, e = Axis(t.start_ns), t.events
    e = e[(e["kind"] == "HOLE") & e["from_client"]]
    holes = np.sort(axis.place(e["stream"], e["time_ns"]))
    start_ns, end_ns = left["time_ns"].to_numpy(), left["done_ns"].to_numpy() + _LEAST_S * 10**9
    before, after = (np.searchsorted(holes, axis.place(left["stream"], at)) for at in (start_ns, end_ns))
    missed: Array = (after > before) | (t.connections["cut_bytes"].to_numpy()[left["stream"]] > 0)
    missed |= touches_a_gap(t, start_ns, end_ns)
    return missed


def _finding(sub: Subscription, holes: pd.DataFrame, later: pd.DataFrame, took_s: pd.Series) -> Finding:
    t, first = sub.t, parts.first_row(holes)
    name, holders = entry_id(t, first.Index), list(holes["member"].unique())
    age_s, lasting = (first.settled_ns - first.time_ns) / 1e9, first.fate == Fate.OPEN
    later = later[later["settled_ns"] <= first.settled_ns].sort_values("settled_ns", kind="stable")
    # That delay starts when the handler fails, which may be as late as any other message was settled.
    may_be_nack = age_s <= _NACK_HELD_S + min(took_s.max(), _LEAST_S)
    what = f"entry {name}" + (f" and {len(holes) - 1:,} more" if len(holes) > 1 else "")
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.POSSIBLE if may_be_nack else Confidence.LIKELY,
        title=f"{sub.names(holders)} left {what} unacknowledged for {'at least ' * lasting}{duration(age_s)}, while "
        "acknowledging later ones.",
        subjects=sub.labels(holders),
        metrics={"entries": len(holes), "age_s": age_s, "later_messages": later["messages"].sum()},
        scope=sub.scope(first.time_ns, holes["settled_ns"].max()),
        harm=f"From {clock(first.time_ns)} UTC {'onwards' if lasting else 'until its consumer left'}, "
        f"{count(later['messages'].sum(), 'later message')} ({t.deliveries['size'][later.index].sum() / 1e3:,.0f} kB) "
        f"were acknowledged, but stay in storage. An ack usually takes {seconds(took_s.median())}."
        f"\n{sub.where}",
        why="Storage is freed only up to the oldest unacknowledged entry, and the broker has no timer that would "
        "redeliver it." + " It is a batch: one unacknowledged member holds all of it." * (first.messages > 1),
        evidence=in_order(
            sub.cite(holes, f"{name} goes to {sub.names([first.member])}."),
            sub.cite(t.acks.iloc[later["ack"].head(1)], "A later entry is acknowledged."),
            sub.cite(t.acks.iloc[later["ack"].tail(1)], f"Later ones still are, and {name} is not."),
        ),
        remedy=Remedy(
            now=f"Look for {name} in the consumer's log." + " A restart has it redelivered." * lasting,
            for_good="Make every path through the handler, exceptions included, end in an acknowledgement or a "
            "negative one.",
            test=f"In `pulsar-admin topics stats-internal`, markDeletePosition should move past {name}.",
        ),
        doubt="The wire shows the wait, but not that the entry was forgotten. One very long task would look the same"
        + ", as would a negative acknowledgement, which the client holds for 60 to 80 s by default" * bool(may_be_nack)
        + ". A longer capture would tell.",
        charts=(tally_chart(t, f"Acknowledged behind {name}", "Entries", {"Not trimmed": later["settled_ns"]}),),
    )


def _blame_compaction(hole: Finding) -> Finding:
    return replace(
        hole,
        confidence=Confidence.LIKELY,
        why="The consumer reads a compacted topic. Its application never sees the messages that compaction removed, "
        "so acknowledging one by one leaves them open. Storage is freed only up to the oldest open one.",
        remedy=Remedy(
            for_good="Acknowledge cumulatively, or use a reader or a table view.",
            test="In `pulsar-admin topics stats`, the subscription's msgBacklog should fall to 0.",
        ),
        doubt="A message that the handler forgot would look the same, and cumulative acknowledgements would hide it.",
    )
