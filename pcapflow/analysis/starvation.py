"""Why a consumer got nothing."""

from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.dispatch import joined_behind, sees_all_clients, slots, sticky_ranges
from pcapflow.analysis.fates import fates
from pcapflow.analysis.peers import by_session, peers
from pcapflow.analysis.quality import seen_whole
from pcapflow.analysis.sessions import acks, consumer_of, deliveries, flows, producer_of, producer_sessions
from pcapflow.analysis.spans import Axis
from pcapflow.columns.wire import Array
from pcapflow.pipeline.tables import Tables

# A message that is held for less than this kept nobody waiting for long.
_HOARDED_NS = 5 * 10**9


class Reason(StrEnum):
    NO_PERMITS = "no permits"
    STANDBY = "standby"
    LOWER_PRIORITY = "lower priority"
    BLOCKED = "blocked behind another's unacknowledged message"
    OUT_OF_RANGE = "no published key is in its hash range"
    NO_KEY = "owns no key that was published"
    PEERS_TOOK_ALL = "its peers took all"
    NOTHING_PUBLISHED = "nothing was published"
    ONLY_DELAYED = "only delayed messages were published"
    UNSEEN_SUBSCRIBE = "cannot tell: SUBSCRIBE was missed"
    UNSEEN_BYTES = "cannot tell: part of its connection was not captured"
    UNSEEN_TOPICS = "cannot tell: some producers' topics are unknown"
    UNSEEN_CLIENTS = "cannot tell: other hosts' traffic was not captured"
    UNSEEN_PEERS = "cannot tell: its peers' SUBSCRIBE may have been missed"
    UNSENT = "cannot tell: messages were published, and the broker sent it none"


@derived
def reasons(t: Tables) -> pd.Series:
    """For each of `consumer_sessions` that got no entry, the text of a `Reason`. Null for the others."""
    s, d = peers(t), deliveries(t)
    starved = np.bincount(d["session"], minlength=len(s)) == 0
    if not starved.any():
        return pd.Series(None, s.index, "str")
    kind, lane = s["subscription_type"], s["lane"].to_numpy()
    to_peers = _meanwhile(t, lane, by_session(t, d, "lane"), d["time_ns"])
    published, prompt, unnamed = _published(t)
    behind_ns, served = joined_behind(t), to_peers > 0
    keyed, sticky = kind == "Key_Shared", s["key_shared_mode"] == "STICKY"
    # Entries that went to nobody tell a hold from a consumer that merely owns no key.
    withheld = (prompt > to_peers) | _has_gaps(t, s["lane"][starved & keyed])
    in_range = _published_in_range(t, starved & sticky)
    held = keyed & (s["out_of_order"] == 0) & (behind_ns >= s["end_ns"]) & withheld & (in_range | ~sticky)
    best = s["priority"].where(~starved).groupby(lane).transform("min")
    strangers = s["broker"].isin(s["broker"][~s["announced"] & ~starved])
    hoarders = s["broker"].isin(s["broker"][_unplaced_hoarders(t, starved)])
    first_that_fits = {
        Reason.UNSEEN_SUBSCRIBE: ~s["announced"],
        Reason.STANDBY: (kind == "Failover") & (_told_to_stand_by(t) | served),
        Reason.UNSEEN_BYTES: ~seen_whole(t, s),
        Reason.NO_PERMITS: ~s.index.isin(flows(t)["session"]),
        Reason.BLOCKED: held,
        Reason.OUT_OF_RANGE: sticky & ~in_range & (served | (prompt > 0)),
        Reason.NO_KEY: keyed & ~sticky & served & ~withheld,
        Reason.LOWER_PRIORITY: (kind == "Shared") & served & (s["priority"] > best),
        Reason.PEERS_TOOK_ALL: (kind == "Shared") & (served | ((behind_ns > s["time_ns"]) & (prompt == 0))),
        Reason.UNSEEN_PEERS: (((prompt > 0) & strangers) | hoarders) & (kind != "Exclusive"),
        Reason.UNSEEN_CLIENTS: ~sees_all_clients(t),
        Reason.UNSENT: (prompt > 0) | served,
        Reason.ONLY_DELAYED: published > 0,
        Reason.UNSEEN_TOPICS: unnamed > 0,
    }
    fits = [pd.Series(rows).to_numpy(bool, na_value=False) for rows in first_that_fits.values()]
    texts = np.select(fits, [reason.value for reason in first_that_fits], Reason.NOTHING_PUBLISHED.value)
    return pd.Series(texts, s.index, "str").where(starved)


def _meanwhile(t: Tables, wanted: Any, owner: Any, time_ns: Any) -> Array:
    """For each session, how many events of the owner that it wants happened while it was open."""
    s, axis = peers(t), Axis(t.start_ns)
    events = np.sort(axis.place(owner, time_ns))
    before_end = np.searchsorted(events, axis.place(wanted, s["end_ns"]), side="right")
    counts: Array = before_end - np.searchsorted(events, axis.place(wanted, s["time_ns"]))
    return counts


def _published(t: Tables) -> tuple[Array, Array, Array]:
    """For each session, the SENDs of its time: to its topic, those of them not delayed, and to unknown topics."""
    s, p = peers(t), producer_sessions(t)
    # A topic that has no name is known by its broker.
    codes = pd.factorize(pd.concat([s["topic"], s["broker"], p["topic"].fillna(p["broker"])]), use_na_sentinel=False)[0]
    topic, broker, target = np.split(codes, [len(s), 2 * len(s)])
    target, time_ns, prompt = target[producer_of(t, t.sends)], t.sends["time_ns"], ~t.sends["delayed"].to_numpy()
    return (
        _meanwhile(t, topic, target, time_ns),
        _meanwhile(t, topic, target[prompt], time_ns[prompt]),
        _meanwhile(t, broker, target, time_ns),
    )


def _has_gaps(t: Tables, lanes: pd.Series) -> Any:
    """For each session, whether it is of these lanes, and the lane's entry ids have gaps."""
    d = deliveries(t)
    d = d.loc[peers(t)["lane"].isin(lanes).to_numpy()[d["session"]], ["session", "ledger", "entry"]]
    own = d.assign(lane=by_session(t, d, "lane")).groupby(["lane", "ledger"])["entry"]
    gaps = own.max() - own.min() + 1 - own.nunique()
    return peers(t)["lane"].isin(gaps[gaps > 0].index.get_level_values("lane"))


def _published_in_range(t: Tables, among: pd.Series) -> Any:
    """For each session, whether it is among these, and a key in its sticky ranges was published in its time."""
    s, found = peers(t), []
    ranges = sticky_ranges(t)
    ranges = ranges[among.to_numpy(bool)[ranges["session"]]]
    for topic, own in ranges.groupby(s["topic"].to_numpy()[ranges["session"]]):
        ours = (producer_sessions(t)["topic"] == topic).to_numpy()[producer_of(t, t.sends)]
        sends = t.sends.loc[ours, ["key_hash", "time_ns"]].dropna()
        slot, time_ns = slots(sends["key_hash"]), sends["time_ns"].to_numpy()
        found += [
            r.session
            for r in own.itertuples()
            if ((r.start <= slot) & (slot <= r.end) & (r.time_ns <= time_ns) & (time_ns <= r.end_ns)).any()
        ]
    return s.index.isin(found)


def _unplaced_hoarders(t: Tables, starved: Array) -> pd.Series:
    """Sessions of an unknown subscription that hold messages long, or work off what they took before the capture."""
    s, f = peers(t), fates(t)
    slow = s.index.isin(f["session"][f["settled_ns"] - f["time_ns"] >= _HOARDED_NS])
    return ~s.groupby("lane")["announced"].transform("any") & (slow | (starved & s.index.isin(acks(t)["session"])))


def _told_to_stand_by(t: Tables) -> Any:
    told = t.commands[t.commands["command"] == "ACTIVE_CONSUMER_CHANGE"]
    ever_active = told["active"].fillna(0).groupby(consumer_of(t, told)).max()
    return peers(t).index.isin(ever_active.index[ever_active == 0])
