"""Find messages that queue at one consumer while a peer idles. Two rules tell why."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.fates import Fate, fates
from pcapflow.analysis.groups import idle, members
from pcapflow.analysis.progress import signs
from pcapflow.analysis.spans import Axis, Spans, level, reaching
from pcapflow.model.finding import Confidence, Evidence, Finding, Remedy, Severity
from pcapflow.model.words import clock, count, duration, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import parts
from pcapflow.rules.consumers._sight import sharing
from pcapflow.rules.consumers._subscription import Subscription, in_order, known

# Ten times the 100 ms for which clients hold acks back: a message held for less did not wait.
_HELD_S = 1
# Peers must idle for this long beside the queue...
IDLE_S = 3
# ...and for this share of its life, or for long. A slow consumer always finishes its last few alone.
_IDLE_SHARE, _LONG_IDLE_S = 1 / 3, 30
# With the smallest queue a consumer still holds two. A third must be there for longer than an ack's delay explains.
_DEEP, _DEEP_SHARE = 3, 0.2
# In a queue the typical message takes longer than the first. Work done side by side takes about the same for all.
_QUEUED_RATIO = 1.5
# A queue is also worked off in order: no more than a fifth of a message's time passes after a later one is done.
_IN_ORDER = 0.8
# One pause that fills more of the time than this is a stall and no slow progress. Two equal tasks give a half.
_LONGEST_PAUSE = 0.6
# Enough to name the consumers at fault, and a bound on the time spent on one subscription.
_MOST_EPISODES = 12


@dataclass(frozen=True)
class Hoard:
    """One unbroken time in which a member held messages."""

    member: int
    start_ns: int
    end_ns: int
    held: pd.DataFrame  # rows of `fates`
    peak: int
    idle_s: float  # for how long messages waited beside an idle peer
    idlers: list[int]
    stepwise: bool  # whether the wire shows it being worked off
    by_batch: bool

    @property
    def seconds(self) -> float:
        return (self.end_ns - self.start_ns) / 1e9

    @property
    def messages(self) -> int:
        return int(self.held["messages"].sum())


@derived
def hoards(t: Tables) -> list[tuple[Subscription, list[Hoard]]]:
    """For each subscription that has any, the worst first."""
    axis, f, m = Axis(t.start_ns), fates(t), members(t)
    long = (f["done_ns"] - f["time_ns"] >= _HELD_S * 1e9) & (f["fate"] != Fate.RETURNED)
    f = f[long & sharing(t, "Shared").to_numpy()[f["group"]]]
    if f.empty:
        return []
    starts, ends = axis.place(f["member"], f["time_ns"]), axis.place(f["member"], f["done_ns"])
    episodes, waiting = reaching(1, starts, ends), reaching(2, starts, ends, f["messages"])
    deep = reaching(_DEEP, starts, ends, f["messages"])
    # A lower priority idles by design.
    eager = (m["priority"] == m.groupby("group")["priority"].transform("min")).fillna(True).to_numpy(bool)
    spare = _of_groups(t, idle(t), eager[axis.owner(idle(t).starts)])
    spare = reaching(1, spare.starts, spare.ends)

    def beside_idle(spans: Spans) -> Any:
        moved = _of_groups(t, spans, slice(None))
        episode = np.searchsorted(episodes.starts, spans.starts, side="right") - 1
        return np.bincount(episode, spare.seconds_within(moved.starts, moved.ends), len(episodes.starts))

    table = pd.DataFrame({"idle_s": beside_idle(waiting), "deep_s": beside_idle(deep)})
    table["group"] = m["group"].to_numpy()[axis.owner(episodes.starts)]
    enough = np.clip(_IDLE_SHARE * (episodes.ends - episodes.starts) / 1e6, IDLE_S, _LONG_IDLE_S)
    table = table[table["idle_s"] >= enough].sort_values("idle_s", ascending=False, kind="stable")
    rows = f.groupby(np.searchsorted(episodes.starts, starts, side="right") - 1).indices
    found = []
    for group, own in table.groupby("group"):
        sub = Subscription(t, group)
        judged = (_judge(sub, f.iloc[rows[e.Index]], e, eager) for e in own.head(_MOST_EPISODES).itertuples())
        if real := [hoard for hoard in judged if hoard]:
            found.append((sub, real))
    return found


def _of_groups(t: Tables, spans: Spans, rows: Any) -> Spans:
    axis = Axis(t.start_ns)
    group = members(t)["group"].to_numpy()[axis.owner(spans.starts[rows])]
    return Spans(*(axis.place(group, axis.time_ns(places[rows])) for places in (spans.starts, spans.ends)))


def _judge(sub: Subscription, held: pd.DataFrame, episode: Any, eager: Any) -> Hoard | None:
    member, start_ns, end_ns = int(held["member"].iloc[0]), int(held["time_ns"].min()), int(held["done_ns"].max())
    others = sub.present(start_ns, end_ns).drop(member, errors="ignore")
    idlers = others[eager[others.index] & (others["idle_s"] >= episode.idle_s / 2)]
    if idlers.empty or (episode.deep_s < _DEEP_SHARE * episode.idle_s and idlers["messages"].all()):
        return None
    peak = _peak(held)
    batch = held["messages"].mean()
    by_batch = bool(
        batch >= 2 and (2 * held["messages"].max() >= peak or batch > (known(sub.member(member).queue) or peak))
    )

    bounds = Axis(sub.t.start_ns).place(member, [start_ns, end_ns])
    steps = signs(sub.t)[slice(*np.searchsorted(signs(sub.t), bounds))]
    stepwise = np.diff(np.r_[bounds[0], steps, bounds[1]]).max() <= _LONGEST_PAUSE * (bounds[1] - bounds[0])
    took, acked = held["done_ns"] - held["time_ns"], held["fate"] == Fate.ACKED
    if by_batch:
        # Without batch-index acks, and with a large queue, nothing shows until the batch is done.
        queued = stepwise or (acked.all() and not idlers["messages"].all())
    else:
        in_turn = (took / (held["settled_ns"] - held["time_ns"]))[acked].mean() >= _IN_ORDER
        queued = stepwise and in_turn and took.quantile(0.5, "higher") >= _QUEUED_RATIO * took[acked].min()
    if not queued:
        return None
    # The head of the queue was done too soon to count as held, but it is part of the story.
    own = sub.sent[(sub.sent["member"] == member) & (sub.sent["fate"] != Fate.RETURNED)]
    held = own[(own["done_ns"] > start_ns) & (own["done_ns"] <= end_ns) & (own["time_ns"] < end_ns)]
    start_ns = int(held["time_ns"].min())
    return Hoard(
        member, start_ns, end_ns, held, _peak(held), episode.idle_s, list(idlers.index), bool(stepwise), by_batch
    )


def _peak(held: pd.DataFrame) -> int:
    return int(level(held["time_ns"].to_numpy(), held["done_ns"].to_numpy(), held["messages"])[1].max())


def finding(
    sub: Subscription, found: list[Hoard], *, title: str, why: str, remedy: Remedy, doubt: str, also: list[str]
) -> Finding:
    """`also` are subjects beside the consumers."""
    worst = found[0]
    hoarders = list(dict.fromkeys(hoard.member for hoard in found))
    start_ns, end_ns = min(hoard.start_ns for hoard in found), max(hoard.end_ns for hoard in found)
    present, ack_times = sub.present(worst.start_ns, worst.end_ns), sub.ack_times(worst.start_ns, worst.end_ns)
    present = present.loc[list(dict.fromkeys((worst.member, *present.index)))]
    longest_s = max((hoard.held["done_ns"] - hoard.held["time_ns"]).max() for hoard in found) / 1e9
    if not sub.facts.named:
        doubt += " With SUBSCRIBE missed, the others may also be paused, or have a lower priority."
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.LIKELY if worst.stepwise and sub.facts.named else Confidence.POSSIBLE,
        title=title,
        subjects=(*dict.fromkeys(sub.members["label"][hoarders]), *also),
        metrics={"messages": worst.messages, "held": worst.peak, "idle_s": worst.idle_s, "longest_held_s": longest_s},
        scope=sub.scope(start_ns, end_ns),
        harm=f"{_harm(sub, found, longest_s)}\n{sub.where}",
        table=parts.table(
            ("Consumer", "Host", "Queue size", "Permits in all", "Messages", "Median to ack", "Idle"),
            (
                (m.label, m.host, known(m.queue), known(m.permits), m.messages, ack_times.get(m.Index), _idle(m.idle_s))
                for m in present.itertuples()
            ),
        ),
        why=why,
        evidence=_evidence(sub, worst),
        remedy=remedy,
        doubt=doubt,
        charts=(
            sub.held_chart([*hoarders, *worst.idlers]),
            *sub.permits_charts([*hoarders, *worst.idlers]),
            sub.shares_chart(present),
        ),
    )


def _idle(idle_s: float) -> str:
    return f"{idle_s:,.0f} s"


def _harm(sub: Subscription, found: list[Hoard], longest_s: float) -> str:
    worst = found[0]
    idle_s = sub.present(worst.start_ns, worst.end_ns)["idle_s"][worst.idlers]
    text = (
        f"From {clock(worst.start_ns)} UTC, while those messages waited, {sub.names([idle_s.idxmax()])} sat idle for "
    )
    text += f"{duration(idle_s.max())}. "
    if left := worst.held["messages"][
        (worst.held["fate"] != Fate.ACKED) & (worst.held["done_ns"] == worst.end_ns)
    ].sum():
        text += f"After {duration(worst.seconds)}, {left:,} of the {worst.messages:,} were still unacknowledged."
    elif worst.peak == worst.messages:
        hands = min(len(worst.idlers) + 1, worst.messages)
        spread_s = worst.seconds * -(-worst.messages // hands) / worst.messages
        text += f"The work took {duration(worst.seconds)}. Spread over {hands} consumers as fast, it would have taken "
        text += f"about {duration(spread_s)}."
    else:
        text += f"{count(worst.messages, 'message')} took up to {seconds(longest_s)} from delivery to acknowledgement."
    if len(found) > 1:
        text += f" It happened at least {len(found)} times, at {sub.names(dict.fromkeys(h.member for h in found))}."
    return text


def _evidence(sub: Subscription, hoard: Hoard) -> tuple[Evidence, ...]:
    name, held = sub.names([hoard.member]), hoard.held
    size = int(held["messages"].iloc[0])
    arrives = (
        f"A batch of {size:,} goes" if size > 1 else f"The first of {hoard.messages:,} messages that it holds goes"
    )
    acked = held[held["fate"] == Fate.ACKED].sort_values("settled_ns", kind="stable")
    replies = [
        sub.cite(
            sub.t.acks.iloc[[row.ack]],
            f"{name} acknowledges {which} {seconds((row.settled_ns - row.time_ns) / 1e9)} after delivery.",
        )
        for which, rows in (("the batch" if size > 1 else "one", acked.head(1)), ("another", acked.iloc[1:].tail(1)))
        for row in rows.itertuples()
    ]
    return in_order(
        sub.cite(held, f"{arrives} to {name}."),
        sub.cite(held.tail(1), f"The last of them goes to {name} too."),
        *(sub.cite_grant(idler, hoard.end_ns) for idler in hoard.idlers[:2]),
        *replies,
    )


def idled(sub: Subscription, hoard: Hoard) -> str:
    """The end of a title."""
    got = sub.during(hoard.start_ns, hoard.end_ns)["member"].isin(hoard.idlers).any()
    return f"while {sub.names(hoard.idlers)} had room and {'ran out of work' if got else 'got none'}."
