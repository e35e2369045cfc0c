"""Messages are published and consumers have permits, yet delivery stops or falls ever further behind.

## What was seen
The broker stored entries for a topic, and a subscription's consumers had permits. For 15 s or more it sent them
nothing, or clearly less than was published. Where SUBSCRIBE was missed, only permits that the traffic proves are
counted.

## Why it matters
The backlog grows although the consumers ask for more, so adding consumers is no cure. Nothing on the wire announces a
limit: a blocked subscription looks like an empty topic.

## What else looks the same
Delayed messages, slow consumers and a subscription that catches up are not reported. An entry filter and slow reads
from the bookies hold messages back too. So does an open transaction, which is named where the capture shows it, and is
only `info` if its producer ended it within a minute.

## How to confirm it
In `pulsar-admin topics stats`, `msgBacklog` rises while `availablePermits` is above 0. `blockedConsumerOnUnackedMsgs`
and `blockedSubscriptionOnUnackedMsgs` show the limits on unacknowledged messages.

## What to change
At such a limit, make the consumers acknowledge: delivery resumes at half of it, and a higher limit only delays the
stop. Otherwise compare the dispatch rates of the broker, namespace, topic and subscription with the publish rate.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis.backlog import feeds, ready, stored
from pcapflow.analysis.dispatch import skipped_ids
from pcapflow.analysis.peers import by_session, peers
from pcapflow.analysis.slices import AnyRows, Slice
from pcapflow.analysis.spans import Axis, level, reaching
from pcapflow.analysis.weights import last_ns, number, spread, within
from pcapflow.model.arrays import Array
from pcapflow.model.finding import Confidence, Severity
from pcapflow.model.gaps import Effect, Gap
from pcapflow.model.merging import Names
from pcapflow.model.metrics import Largest, longest
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind, parts
from pcapflow.rules.consumers._charts import tally_chart
from pcapflow.rules.consumers._open_transaction import OpenTransaction, open_transaction
from pcapflow.rules.consumers._sight import legible, not_checked
from pcapflow.rules.consumers._stall_results import AtUnackedLimit, BehindTransaction, FallingBehind, Stalled
from pcapflow.rules.consumers._subscription import Subscription, in_order
from pcapflow.rules.consumers._thresholds import WAITED_NS
from pcapflow.rules.consumers._unacked_limit import Limit, unacked_limit
from pcapflow.rules.links import HELD_BACK, OUTAGES, a_subscription, a_topic, during, whenever
from pcapflow.rules.result import Case, Results

EXPLAINED_BY = whenever(a_subscription, *HELD_BACK, "ack-hole", "hash-range-gap", "newcomer-blocked") | during(
    a_topic, *OUTAGES, "read-failover"
)

# Twice the 7 s that a topic may take to load.
_LEAST_S = 15
# A backlog is worth a finding once its oldest entry has waited for this long.
_BEHIND_S = 5
# Fewer may be entries that the broker withholds.
_LEAST_ENTRIES = 10
# Delivery falls behind below this share of the publish rate, if permits were there for that share of the time.
_KEEPS_UP, _READY = 0.85, 0.8
# A lane that gets a smaller share of the entries in its range has consumers that the capture does not show.
_WHOLE = 0.9
# A bound on the time spent: the lanes that are looked at closely.
_MOST_LANES = 40
# A transaction's default timeout. One that its producer ends sooner is ordinary.
_ORDINARY_TRANSACTION_S = 60

_TOO_MANY = Gap(
    "too-many-behind",
    Effect.HIDES,
    f"{{suspects}} subscriptions' partitions may be behind, and only {_MOST_LANES} were examined",
    "Compare `msgBacklog` over time in `pulsar-admin topics stats`.",
)


@dataclass(frozen=True)
class _Stall:
    lane: int
    start_ns: int
    end_ns: int
    stopped: bool
    put: pd.DataFrame  # rows of `stored`
    sent: pd.DataFrame  # the lane's first deliveries

    @property
    def delivered(self) -> Slice:
        return within(Slice(self.sent), self.start_ns + 1, self.end_ns - 1)

    @property
    def published(self) -> Slice:
        """By when they were stored."""
        return within(Slice(self.put.assign(time_ns=self.put["stored_ns"])), self.start_ns, self.end_ns)

    @property
    def waiting(self) -> pd.DataFrame:
        return self.put[(self.put["stored_ns"] <= self.end_ns) & (self.put["passed_ns"] >= self.end_ns)]


def check(t: Tables, case: Case) -> Results:
    yield from not_checked(t, _LEAST_S)
    if peers(t).empty or t.duration_s < _LEAST_S:
        return
    if t.receipts.empty:
        yield blind.NO_PRODUCERS
        return
    d, lane_of = t.deliveries, by_session(t, t.deliveries, "lane")
    suspects = _suspects(t)
    if len(suspects) > _MOST_LANES:
        yield _TOO_MANY.given(suspects=Largest(len(suspects)))
    for group, lanes in suspects.nlargest(_MOST_LANES, "ready_s").groupby("group"):
        sub = Subscription(t, group)
        judged = (_judge(sub, lane, d[(lane_of == lane) & (d["redelivery_count"] == 0)]) for lane in lanes.index)
        if stalls := [stall for stall in judged if stall]:
            yield _result(sub, sorted(stalls, key=lambda stall: -number(stall.waiting)))


def _suspects(t: Tables) -> pd.DataFrame:
    """Lanes that fell silent before their producers did, or whose deliveries' age varies."""
    d, axis = t.deliveries, Axis(t.start_ns)
    lanes = peers(t).groupby("lane").agg(group=("group", "first"), start=("time_ns", "min"), end=("end_ns", "max"))
    age_s = d["time_ns"].to_numpy() / 1e9 - d["publish_ms"].to_numpy(float, na_value=np.nan) / 1e3
    own = pd.DataFrame({"age_s": age_s, "time_ns": d["time_ns"]}, copy=False).groupby(by_session(t, d, "lane"))
    lagged = (own["age_s"].max() - own["age_s"].min()).reindex(lanes.index) >= _BEHIND_S
    latest_ns = np.maximum(own["time_ns"].max().reindex(lanes.index, fill_value=0), lanes["start"])
    silent = lanes["end"] - latest_ns >= _LEAST_S * 1e9
    lanes = lanes[(lagged | silent) & legible(t).to_numpy(bool)[lanes["group"]]]
    if len(lanes):
        ahead = feeds(t).groupby("lane")["ahead"].any()
        lanes = lanes[lanes.index.isin(ahead.index[ahead | lagged[ahead.index]])]
    if lanes.empty:
        return lanes.assign(ready_s=0.0)
    ready_s = ready(t).seconds_within(*(axis.place(lanes.index, lanes[edge]) for edge in ("start", "end")))
    return lanes.assign(ready_s=ready_s)[ready_s >= _READY * _LEAST_S]


def _judge(sub: Subscription, lane: int, sent: pd.DataFrame) -> _Stall | None:
    t, sessions = sub.t, sub.sessions[sub.sessions["lane"] == lane]
    if not _sees_all(sub, sessions, sent):
        return None
    put = stored(t, lane, sent)
    slow = put[put["passed_ns"] - put["stored_ns"] >= WAITED_NS]
    spans = reaching(
        1, slow["stored_ns"].to_numpy(), (slow["passed_ns"] + slow["span_ns"]).clip(upper=t.end_ns).to_numpy()
    )
    starts, ends = spans.starts.clip(min=sessions["time_ns"].min()), spans.ends.clip(max=sessions["end_ns"].max())
    long = ends - starts >= _LEAST_S * 1e9
    backlogs = (_Stall(lane, int(a), int(b), False, put, sent) for a, b in zip(starts[long], ends[long], strict=True))
    stalls = filter(None, (_stop(t, backlog) or _lag(t, backlog) for backlog in backlogs))
    real = [stall for stall in stalls if number(stall.waiting) >= _LEAST_ENTRIES and not _hidden(t, sessions, stall)]
    return max(real, key=lambda stall: number(stall.waiting), default=None)


def _ready_s(t: Tables, lane: int, starts_ns: Any, ends_ns: Any) -> Array:
    axis = Axis(t.start_ns)
    return ready(t).seconds_within(axis.place(lane, starts_ns), axis.place(lane, ends_ns))


def _stop(t: Tables, backlog: _Stall) -> _Stall | None:
    """The longest part of it with permits and no delivery, if that is long."""
    starts = np.maximum.accumulate(np.append(backlog.start_ns, last_ns(backlog.delivered)))
    ends = np.append(backlog.delivered["time_ns"], backlog.end_ns)
    silent_s = _ready_s(t, backlog.lane, starts, ends)
    at = silent_s.argmax()
    if silent_s[at] < _LEAST_S:
        return None
    return replace(backlog, start_ns=int(starts[at]), end_ns=int(ends[at]), stopped=True)


def _lag(t: Tables, backlog: _Stall) -> _Stall | None:
    """The part of it up to its peak, if delivery fell behind in that time although there were permits."""
    start_ns, came, got = backlog.start_ns, spread(backlog.published, WAITED_NS), spread(backlog.delivered, WAITED_NS)
    if not len(came) or not len(got):
        return None
    steps = np.append(came["weight"], -got["weight"])
    moments, behind = level(np.append(came["time_ns"], got["time_ns"]), np.full(len(steps), backlog.end_ns + 1), steps)
    peak_ns = int(moments[behind[:-1].argmax()])
    rise, length_s = replace(backlog, end_ns=peak_ns), (peak_ns - start_ns) / 1e9
    lags = (
        length_s >= _LEAST_S
        and _ready_s(t, backlog.lane, [start_ns], [peak_ns])[0] >= _READY * length_s
        and number(rise.delivered) + number(got[got["time_ns"] == peak_ns]) <= _KEEPS_UP * number(rise.published)
        and peak_ns - rise.waiting["stored_ns"].min() >= _BEHIND_S * 1e9
    )
    return rise if lags else None


def _sees_all(sub: Subscription, sessions: pd.DataFrame, sent: pd.DataFrame) -> bool:
    """Whether no consumer outside the capture can be getting the entries instead."""
    kind, c = sub.facts.subscription_type, sub.t.commands
    if kind == "Failover":
        told = c[c["active"].notna()].drop_duplicates(["stream", "consumer_id"], keep="last")
        told = told[["stream", "consumer_id", "active"]].merge(sessions[["stream", "consumer_id"]])
        if len(told) and not told["active"].any():
            return False
    if sent.empty:
        return kind in ("Exclusive", "Shared") and bool((sessions["priority"] == 0).any())
    ids = sent.groupby("ledger")["entry"]
    return bool(skipped_ids(sent).sum() <= (1 - _WHOLE) * (ids.max() - ids.min() + 1).sum())


def _hidden(t: Tables, sessions: pd.DataFrame, stall: _Stall) -> bool:
    """Whether deliveries may be missing from the capture, or were held up by TCP and not by the broker."""
    e = t.events[t.events["stream"].isin(sessions["stream"]) & ~t.events["from_client"]]
    e = e[(last_ns(e) >= stall.start_ns) & (e["time_ns"] <= stall.end_ns)]
    unheard = (e["kind"] == "RETRANSMISSION") & (e["quiet_s"] >= _BEHIND_S)
    return bool((unheard | (e["kind"] == "HOLE")).any()) or any(
        first < stall.end_ns and last > stall.start_ns for first, last in t.unseen
    )


def _result(sub: Subscription, stalls: list[_Stall]) -> Stalled:
    t, stall = sub.t, stalls[0]
    sessions = sub.sessions[(sub.sessions["lane"] == stall.lane) & (sub.sessions["end_ns"] > stall.start_ns)]
    plain = _stalled(sub, stalls, sessions)
    if not stall.stopped:
        return _falling_behind(sub, plain, stalls)
    limit = unacked_limit(sub, sessions, (stall.start_ns + stall.end_ns) // 2)
    if not (limit and limit.settings) and (found := open_transaction(t, stall.waiting, stall.sent, stall.end_ns)):
        return _behind_transaction(sub, plain, found)
    return _at_limit(sub, plain, limit) if limit else plain


def _stalled(sub: Subscription, stalls: list[_Stall], sessions: pd.DataFrame) -> Stalled:
    t, stall, consumers = sub.t, stalls[0], sub.consumers(sessions["member"].unique())
    end_ns, waiting, lasting = stall.end_ns, stall.waiting, stall.stopped and stall.end_ns >= t.end_ns
    lines: dict[str, AnyRows] = {"Published": stall.put.assign(time_ns=stall.put["stored_ns"]), "Delivered": stall.sent}
    return Stalled(
        severity=Severity.CRITICAL if lasting else Severity.WARNING,
        confidence=Confidence.POSSIBLE,
        variant="stopped",
        subjects=Names((*parts.endpoints(sessions["broker"]), *sub.subjects((), sub.topic))),
        # Each subscription of a broker has limits of its own.
        at_fault=Names() if sub.topic else consumers,
        scope=sub.scope(min(s.start_ns for s in stalls), max(s.end_ns for s in stalls)),
        evidence=in_order(
            sub.cite_grant(sessions["member"].iloc[0], end_ns),
            sub.cite(
                stall.sent[stall.sent["time_ns"] < end_ns].tail(1),
                f"The last delivery {'before the stop' if stall.stopped else 'in this period'}.",
            ),
            sub.cite(waiting, "This message is published, and waits."),
            sub.cite(waiting.tail(1), "The last message seen to be published and wait."),
            sub.cite(stall.sent[stall.sent["time_ns"] >= end_ns].head(int(stall.stopped)), "Delivery resumes."),
        ),
        charts=(tally_chart(t, "Entries published and delivered", "Entries", lines),),
        place=sub.place,
        messages=sub.messages(pd.concat(own.waiting for own in stalls), at_least=True),
        stalled_s=longest((end_ns - stall.start_ns) / 1e9, at_least=lasting),
        oldest_s=longest((end_ns - waiting["stored_ns"].min()) / 1e9, at_least=True),
        consumers=consumers,
    )


def _falling_behind(sub: Subscription, plain: Stalled, stalls: list[_Stall]) -> FallingBehind:
    came = pd.concat(s.published.frame() for s in stalls)
    got = pd.concat(within(Slice(s.sent), s.start_ns, s.end_ns).frame() for s in stalls)
    shared = replace(plain, confidence=Confidence.LIKELY, variant="slow")
    return FallingBehind(**vars(shared), published_messages=sub.messages(came), sent_messages=sub.messages(got))


def _at_limit(sub: Subscription, plain: Stalled, limit: Limit) -> AtUnackedLimit:
    confidence = Confidence.LIKELY if limit.settings else Confidence.POSSIBLE
    subjects = sub.subjects(limit.held["member"].unique(), sub.topic)
    return AtUnackedLimit(
        **vars(replace(plain, confidence=confidence, variant="limit", subjects=subjects, at_fault=None)),
        unacked=sub.messages(limit.held, at_least=not limit.counted),
        limit=next(map(Largest, limit.settings.values()), None),
        settings=limit.settings,
    )


def _behind_transaction(sub: Subscription, plain: Stalled, found: OpenTransaction) -> BehindTransaction:
    producer = next(iter(found.first["label"]), None)
    ordinary = len(found.end) and plain.stalled_s.value <= _ORDINARY_TRANSACTION_S
    shared = replace(
        plain,
        severity=Severity.INFO if ordinary else plain.severity,
        confidence=Confidence.CERTAIN if producer else Confidence.LIKELY,
        variant="transaction",
        subjects=sub.subjects((), producer, sub.topic),
        at_fault=None,
        evidence=in_order(
            sub.cite(found.first, "The transaction's first message."),
            sub.cite(found.end, "The transaction ends."),
            list(plain.evidence),
        ),
    )
    return BehindTransaction(**vars(shared), producer=producer)
