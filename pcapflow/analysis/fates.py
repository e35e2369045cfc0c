"""What became of each delivery."""

from enum import IntEnum, auto
from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.pairing import latest
from pcapflow.analysis.peers import by_session, peers, positions
from pcapflow.analysis.sessions import acks, deliveries
from pcapflow.columns.wire import Array, mix
from pcapflow.model.pulsar_tables import AckKind
from pcapflow.pipeline.tables import Tables

_LAST_SERIAL = 2**32 - 1
_NEVER = np.iinfo(np.int64).max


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
    d, a = deliveries(t), acks(t)
    entries, named = (mix(by_session(t, x, "lane"), x["ledger"], x["entry"]) for x in (d, a))
    single = peers(t)["subscription_type"].isin(("Exclusive", "Failover")).to_numpy()[a["session"]]

    def next_ack(keys: Array, ack_keys: Array, among: Array) -> Array:
        rows = np.flatnonzero(among)[::-1]
        backwards = (_LAST_SERIAL - x.astype(np.int64) for x in (d["serial"].to_numpy(), a["serial"].to_numpy()[rows]))
        found: Array = np.append(rows, -1)[latest(keys, next(backwards), ack_keys[rows], next(backwards))]
        return found

    times = np.append(a["time_ns"], _NEVER)
    individual = next_ack(entries, named, is_kind(a, AckKind.INDIVIDUAL) & (a["remaining"].to_numpy() == 0))
    cumulative = _cumulative(t)
    ack = np.where(times[cumulative] < times[individual], cumulative, individual)
    acked_ns, asked = times[ack], is_kind(a, AckKind.REDELIVER)
    rewinds = is_kind(a, AckKind.REDELIVER_ALL) | (asked & single)
    by_id, rewind = next_ack(entries, named, asked), next_ack(d["session"].to_numpy(), a["session"].to_numpy(), rewinds)
    request = np.where(times[rewind] < times[by_id], rewind, by_id)
    returned_ns = times[request]
    if not pd.Index(entries).is_unique:
        again_ns = d["time_ns"].groupby(entries).shift(-1, fill_value=_NEVER).to_numpy()
        returned_ns = np.minimum(returned_ns, again_ns)

    end_ns, sent_ns = by_session(t, d, "end_ns"), d["time_ns"].to_numpy()
    settled_ns = np.minimum(np.minimum(acked_ns, returned_ns), end_ns)
    outcomes = [acked_ns == settled_ns, returned_ns == settled_ns, by_session(t, d, "ended")]
    overtaken_ns = pd.Series(acked_ns[::-1]).groupby(d["session"].to_numpy()[::-1]).cummin().to_numpy()[::-1]
    return d[["serial", "time_ns", "stream", "session"]].assign(
        member=by_session(t, d, "member").astype(np.int32),
        group=by_session(t, d, "group").astype(np.int32),
        messages=d["messages"].to_numpy(np.int32, na_value=1),
        fate=np.select(outcomes, [Fate.ACKED, Fate.RETURNED, Fate.ABANDONED], Fate.OPEN).astype(np.int8),
        ack=ack.astype(np.int32),
        request=np.where(times[request] == settled_ns, request, -1).astype(np.int32),
        settled_ns=np.maximum(settled_ns, sent_ns),
        done_ns=np.maximum(np.minimum(settled_ns, overtaken_ns), sent_ns),
    )


def is_kind(table: pd.DataFrame, kind: AckKind) -> Array:
    rows: Array = (table["kind"] == kind.name).to_numpy()
    return rows


def _cumulative(t: Tables) -> Array:
    """For each delivery, the first cumulative ack that covers it, or -1."""
    d, a = deliveries(t), acks(t)
    ignored = peers(t)["subscription_type"].isin(("Shared", "Key_Shared")).to_numpy()[a["session"]]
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
