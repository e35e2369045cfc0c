"""Match rows of two tables by key and order, without a loop."""

from typing import Any

import numpy as np
import pandas as pd

from pcapflow.columns.wire import Array, changes


def pair(request_keys: Array, request_serials: Any, reply_keys: Array, reply_serials: Any) -> Array:
    """For each request, the row of its reply, or -1. A reply answers the oldest open request with its key."""
    count = len(request_keys)
    answers = np.full(count, -1, np.int32)
    if not count or not len(reply_keys):
        return answers
    codes = pd.factorize(np.concatenate((request_keys, reply_keys)))[0]
    if codes[:count].max() == count - 1:
        # No key is asked twice, which is the usual case. Then the first reply that follows counts.
        known = np.flatnonzero(codes[count:] < count)[::-1]
        known = known[np.asarray(reply_serials)[known] >= np.asarray(request_serials)[codes[count:][known]]]
        answers[codes[count:][known]] = known
        return answers

    order = np.argsort(codes << 32 | np.concatenate((request_serials, reply_serials)), kind="stable")
    starts = changes(codes[order])
    step = np.where(order < count, 1, -1)
    # The count of open requests, lowered by a stride for each key so that one running minimum serves all keys.
    total = np.cumsum(step)
    group = np.cumsum(starts) - 1
    floor = -group * (len(order) + 1)
    depth = total - (total - step)[starts][group] + floor
    lowest = np.minimum.accumulate(np.minimum(depth, floor))
    orphan = lowest < np.where(starts, floor, np.roll(lowest, 1))

    requests, replies = np.flatnonzero(step > 0), np.flatnonzero((step < 0) & ~orphan)
    first_request = np.searchsorted(group[requests], group[replies])
    rank = np.arange(len(replies)) - np.searchsorted(group[replies], group[replies])
    answers[order[requests[first_request + rank]]] = order[replies] - count
    return answers


def latest(keys: Array, serials: Any, earlier_keys: Array, earlier_serials: Any) -> Array:
    """For each row, the last of the earlier rows with its key that is not after it, or -1."""
    if not len(earlier_keys):
        return np.full(len(keys), -1, np.int32)
    earlier_codes, known = pd.factorize(earlier_keys)
    codes = pd.Index(known).get_indexer(keys)
    places = earlier_codes << 32 | np.asarray(earlier_serials, np.int64)
    order = np.argsort(places, kind="stable")
    at = np.searchsorted(places[order], codes << 32 | np.asarray(serials, np.int64), side="right") - 1
    return np.where((at >= 0) & (earlier_codes[order[at]] == codes), order[at], -1).astype(np.int32)
