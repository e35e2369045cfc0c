"""Find messages that queue at one consumer while a peer idles. Two rules tell why."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.fates import Fate, fates
from pcapflow.analysis.groups import idle, members
from pcapflow.analysis.progress import signs
from pcapflow.analysis.slices import Slice
from pcapflow.analysis.spans import Axis, Spans, level, reaching
from pcapflow.analysis.weights import holding, messages_each, number, weights
from pcapflow.model.timers import ACK_DUE_S
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.consumers._sight import sharing
from pcapflow.rules.consumers._subscription import Subscription, known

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
    held: Slice  # rows of `fates`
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
    long = (f["done_ns"] - f["time_ns"] >= ACK_DUE_S * 1e9) & (f["fate"] != Fate.RETURNED)
    f = f[long & sharing(t, "Shared").to_numpy()[f["group"]]]
    if f.empty:
        return []
    *edges, at_once = holding(f, "done_ns")
    starts, ends = (axis.place(f["member"], edge) for edge in edges)
    episodes = reaching(1, starts, ends)
    # A lower priority idles by design.
    eager = (m["priority"] == m.groupby("group")["priority"].transform("min")).fillna(True).to_numpy(bool)
    someone_idle = _on_group_axis(t, idle(t), eager[axis.owner(idle(t).starts)])
    someone_idle = reaching(1, someone_idle.starts, someone_idle.ends)

    def beside_idle(least_held: int) -> Any:
        """For each episode, the seconds in which that many were held while a peer idled."""
        spans = reaching(least_held, starts, ends, at_once)
        moved = _on_group_axis(t, spans, slice(None))
        episode = np.searchsorted(episodes.starts, spans.starts, side="right") - 1
        return np.bincount(episode, someone_idle.seconds_within(moved.starts, moved.ends), len(episodes.starts))

    # One message is being worked on, so it takes two for one to wait.
    table = pd.DataFrame({"idle_s": beside_idle(2), "deep_s": beside_idle(_DEEP)})
    table["group"] = m["group"].to_numpy()[axis.owner(episodes.starts)]
    enough = np.clip(_IDLE_SHARE * (episodes.ends - episodes.starts) / 1e6, IDLE_S, _LONG_IDLE_S)
    table = table[table["idle_s"] >= enough].sort_values("idle_s", ascending=False, kind="stable")
    rows = f.groupby(np.searchsorted(episodes.starts, starts, side="right") - 1).indices
    found, held = [], Slice(f)
    for own in Slice(table).groups(table["group"]):
        sub = Subscription(t, own.row(0).group)
        judged = (_judge(sub, held[rows[e.Index]], e, eager) for e in sub.first(_MOST_EPISODES, own))
        if real := [hoard for hoard in judged if hoard]:
            found.append((sub, real))
    return found


def _on_group_axis(t: Tables, spans: Spans, rows: Any) -> Spans:
    """Those rows of the members' spans, each moved to its group's timeline."""
    axis = Axis(t.start_ns)
    group = members(t)["group"].to_numpy()[axis.owner(spans.starts[rows])]
    return Spans(*(axis.place(group, axis.time_ns(places[rows])) for places in (spans.starts, spans.ends)))


def _judge(sub: Subscription, held: Slice, episode: Any, eager: Any) -> Hoard | None:
    member, start_ns, end_ns = (
        int(held["member"][0]),
        int(held["time_ns"].min()),
        int(holding(held, "done_ns")[1].max()),
    )
    others = sub.present(start_ns, end_ns)
    idlers = others[(others.rows != member) & eager[others.rows] & (others["idle_s"] >= episode.idle_s / 2)]
    if not len(idlers) or (episode.deep_s < _DEEP_SHARE * episode.idle_s and idlers["messages"].all()):
        return None
    by_batch, stepwise = _batches_explain(sub, member, held), _stepwise(sub.t, member, start_ns, end_ns)
    took, acked = held["done_ns"] - held["time_ns"], held["fate"] == Fate.ACKED
    if by_batch:
        # Without batch-index acks, and with a large queue, nothing shows until the batch is done.
        queued = stepwise or (acked.all() and not idlers["messages"].all())
    else:
        in_turn = acked.any() and (took / (held["settled_ns"] - held["time_ns"]))[acked].mean() >= _IN_ORDER
        middle = np.sort(took)[np.cumsum(weights(held)[np.argsort(took)]).searchsorted(number(held) // 2, "right")]
        queued = stepwise and in_turn and middle >= _QUEUED_RATIO * took[acked].min()
    if not queued:
        return None
    # The head of the queue was done too soon to count as held, but it is part of the story.
    own = sub.rows(fates, member)
    own = own[own["fate"] != Fate.RETURNED]
    held = own[(own["done_ns"] > start_ns) & (own["done_ns"] <= end_ns) & (own["time_ns"] < end_ns)]
    start_ns = int(held["time_ns"].min())
    return Hoard(member, start_ns, end_ns, held, _peak(held), episode.idle_s, idlers.rows.tolist(), stepwise, by_batch)


def _batches_explain(sub: Subscription, member: int, held: Slice) -> bool:
    """Whether one batch is half of all that was held, or the usual batch overflows the receiver queue."""
    peak, batch = _peak(held), held["messages"].sum() / number(held)
    return bool(
        batch >= 2 and (2 * messages_each(held).max() >= peak or batch > (known(sub.member(member).queue) or peak))
    )


def _stepwise(t: Tables, member: int, start_ns: int, end_ns: int) -> bool:
    start, end = Axis(t.start_ns).place(member, [start_ns, end_ns])
    own = slice(signs(t).ends.searchsorted(start), signs(t).starts.searchsorted(end))
    return bool(
        (np.append(signs(t).starts[own], end) - np.append(start, signs(t).ends[own])).max()
        <= _LONGEST_PAUSE * (end - start)
    )


def _peak(held: Slice) -> int:
    return int(level(*holding(held, "done_ns"))[1].max())
