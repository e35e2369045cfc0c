"""What became of each delivery."""

from enum import IntEnum, auto
from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.pairing import latest
from pcapflow.analysis.peers import by_session, peers, positions
from pcapflow.analysis.sessions import acks, deliveries
from pcapflow.analysis.spans import NEVER
from pcapflow.columns.wire import Array, mix
from pcapflow.model.pulsar_tables import SHARED_TYPES, SOLE_TYPES, AckKind
from pcapflow.pipeline.tables import Tables

_LAST_SERIAL = 2**32 - 1


class Fate(IntEnum):
    ACKED = 0
    RETURNED = auto()  # the consumer asked for redelivery, or the entry was delivered again
    ABANDONED = auto()  # its session ended first
    OPEN = auto()  # the capture ended first


@derived
def fates(t: Tables) -> pd.DataFrame:
    """One row for each of `deliveries`, with its place, `session`, `member`, `group` and `messages`.

    `fate` is what happened first, at `settled_ns`. `ack` is the row of `acks` that completed the entry, whoever sent
    it and even after a return, or -1. `done_ns` is when it stopped being the consumer's work: when it was settled, or
    when a later entry of its session was acknowledged. So neither a skipped message nor an ACK that the capture missed
    looks like a queue. `request` is the row of `acks` that asked for its return, or -1.
    """
    d = deliveries(t)
    times = np.append(acks(t)["time_ns"], NEVER)
    ack, request, again_ns = _answers(t, times)
    acked_ns, sent_ns = times[ack], d["time_ns"].to_numpy()

    # Each outcome takes over where it came no later. In place: ten million packets leave no room for copies.
    settled_ns = by_session(t, d, "end_ns")
    fate = np.where(by_session(t, d, "ended"), np.int8(Fate.ABANDONED), np.int8(Fate.OPEN))
    for outcome, moment_ns in ((Fate.RETURNED, again_ns), (Fate.RETURNED, times[request]), (Fate.ACKED, acked_ns)):
        fate[moment_ns <= settled_ns] = outcome
        np.minimum(settled_ns, moment_ns, out=settled_ns)
    request[times[request] != settled_ns] = -1

    overtaken_ns = (
        pd.Series(acked_ns[::-1], copy=False).groupby(d["session"].to_numpy()[::-1]).cummin().to_numpy()[::-1]
    )
    done_ns = np.minimum(settled_ns, overtaken_ns, out=acked_ns)
    columns = {
        "member": by_session(t, d, "member").astype(np.int32),
        "group": by_session(t, d, "group").astype(np.int32),
        "messages": d["messages"].to_numpy(np.int32, na_value=1),
        "fate": fate,
        "ack": ack,
        "request": request,
        "settled_ns": np.maximum(settled_ns, sent_ns, out=settled_ns),
        "done_ns": np.maximum(done_ns, sent_ns, out=done_ns),
    }
    return pd.DataFrame({name: d[name] for name in ("serial", "time_ns", "stream", "session")} | columns, copy=False)


def _answers(t: Tables, times: Array) -> tuple[Array, Array, Any]:
    """For each delivery: the ack that completed it, the one that asked for it back, and when it came back."""
    d, a = deliveries(t), acks(t)
    s = peers(t)
    # Without ids, all that ties an ack to a delivery is its session.
    owner = np.where(s["fleeting"], -1 - s.index, s["lane"])
    entries, named = (mix(owner[x["session"]], x["ledger"], x["entry"]) for x in (d, a))
    single = s["subscription_type"].isin(SOLE_TYPES).to_numpy()[a["session"]]

    def next_ack(keys: Array, ack_keys: Array, among: Array) -> Array:
        rows = np.flatnonzero(among)[::-1].astype(np.int32)
        backwards = (np.uint32(_LAST_SERIAL) - x for x in (d["serial"].to_numpy(), a["serial"].to_numpy()[rows]))
        found: Array = np.append(rows, np.int32(-1))[latest(keys, next(backwards), ack_keys[rows], next(backwards))]
        return found

    def sooner(one: Array, other: Array) -> Array:
        return np.where(times[other] < times[one], other, one).astype(np.int32, copy=False)

    whole = is_kind(a, AckKind.INDIVIDUAL) & (a["remaining"].to_numpy() == 0)
    ack = sooner(next_ack(entries, named, whole), _cumulative(t))
    asked = is_kind(a, AckKind.REDELIVER)
    rewinds = is_kind(a, AckKind.REDELIVER_ALL) | (asked & single)
    request = sooner(
        next_ack(entries, named, asked), next_ack(d["session"].to_numpy(), a["session"].to_numpy(), rewinds)
    )
    if pd.Index(entries, copy=False).is_unique:
        return ack, request, NEVER
    again_ns = d["time_ns"].groupby(entries).shift(-1, fill_value=NEVER)
    return ack, request, np.where(by_session(t, d, "fleeting"), NEVER, again_ns)


def is_kind(table: pd.DataFrame, kind: AckKind) -> Array:
    rows: Array = (table["kind"] == kind.name).to_numpy()
    return rows


def _cumulative(t: Tables) -> Array:
    """For each delivery, the first cumulative ack that covers it, or -1."""
    d, a = deliveries(t), acks(t)
    ignored = peers(t)["subscription_type"].isin(SHARED_TYPES).to_numpy()[a["session"]]
    rows = np.flatnonzero(is_kind(a, AckKind.CUMULATIVE) & ~ignored)
    if not len(rows):
        return np.full(len(d), -1)
    lanes = by_session(t, a, "lane")[rows]
    order = np.argsort(lanes, kind="stable")
    rows, lanes, lane = rows[order], lanes[order], by_session(t, d, "lane")

    def both(column: str) -> Any:
        return np.concatenate((a[column].to_numpy()[rows], d[column]))

    rank = pd.factorize(positions(both("ledger"), both("entry")), sort=True)[0] + 1
    # One that leaves part of a batch covers only the entries before it.
    reach = np.maximum.accumulate(lanes << 32 | rank[: len(rows)] - (a["remaining"].to_numpy()[rows] > 0))
    covering = np.searchsorted(reach, lane << 32 | rank[len(rows) :])
    later = np.searchsorted(lanes << 32 | a["serial"].to_numpy()[rows], lane << 32 | d["serial"].to_numpy())
    at = np.maximum(covering, later)
    return np.where(np.append(lanes, -1)[at] == lane, np.append(rows, -1)[at], -1)
