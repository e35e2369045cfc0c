"""Match rows of two tables by key and order, without a loop."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pcapflow.columns.wire import Array, changes

# Bounds the temporary arrays, which would otherwise outweigh the tables.
_ROWS_AT_ONCE = 1 << 18
_MOST_PARTS = 16

Match = Callable[[Array, Any, Array, Any], Array]


def _in_parts(match: Match) -> Match:
    """Rows with different keys never meet, so large tables are matched a share of their keys at a time."""

    @functools.wraps(match)
    def parted(keys: Array, serials: Any, other_keys: Array, other_serials: Any) -> Array:
        parts = min(len(other_keys) // _ROWS_AT_ONCE, _MOST_PARTS)
        if parts < 2:
            return match(keys, serials, other_keys, other_serials)
        keys, serials, other_keys, other_serials = map(np.asarray, (keys, serials, other_keys, other_serials))
        own, other = ((column % parts).astype(np.int8) for column in (keys, other_keys))
        found = np.empty(len(keys), np.int32)
        for part in range(parts):
            rows, others = np.flatnonzero(own == part), np.flatnonzero(other == part)
            matched = match(keys[rows], serials[rows], other_keys[others], other_serials[others])
            found[rows] = np.append(others, -1)[matched]
        return found

    return parted


@_in_parts
def pair(request_keys: Array, request_serials: Any, reply_keys: Array, reply_serials: Any) -> Array:
    """For each request, the row of its reply, or -1. A reply answers the oldest open request with its key."""
    count = len(request_keys)
    answers = np.full(count, -1, np.int32)
    if not count or not len(reply_keys):
        return answers
    asked, answered = np.asarray(request_serials), np.asarray(reply_serials)
    ours, known = pd.factorize(request_keys)
    theirs = pd.Index(known, copy=False).get_indexer(reply_keys)
    repeated = np.append(np.bincount(ours) > 1, False)
    # Most keys are asked once. Then the first reply that follows counts.
    request = np.full(len(known) + 1, -1, np.int32)
    request[ours] = np.arange(count, dtype=np.int32)
    request = np.where(repeated[theirs], -1, request[theirs])
    simple = np.flatnonzero((request >= 0) & (answered >= asked[request]))[::-1]
    answers[request[simple]] = simple

    requests, replies = np.flatnonzero(repeated[ours]), np.flatnonzero(repeated[theirs])
    if len(replies):
        codes = np.concatenate((ours[requests], theirs[replies]))
        found = _in_turn(codes, np.concatenate((asked[requests], answered[replies])), len(requests))
        answers[requests] = np.append(replies, -1)[found]
    return answers


def _in_turn(codes: Array, serials: Array, count: int) -> Array:
    """As `pair`, for `count` requests followed by their replies."""
    answers = np.full(count, -1)
    order = np.argsort(codes << 32 | serials, kind="stable")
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


@_in_parts
def latest(keys: Array, serials: Any, earlier_keys: Array, earlier_serials: Any) -> Array:
    """For each row, the last of the earlier rows with its key that is not after it, or -1."""
    if not len(earlier_keys):
        return np.full(len(keys), -1, np.int32)
    earlier_codes, known = pd.factorize(earlier_keys)
    places = earlier_codes << 32 | np.asarray(earlier_serials, np.int64)
    order = np.argsort(places, kind="stable").astype(np.int32)
    places, index, serials = places[order], pd.Index(known, copy=False), np.asarray(serials)
    found = np.empty(len(keys), np.int32)
    for start in range(0, len(keys), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        codes = index.get_indexer(np.asarray(keys)[rows])
        at = np.searchsorted(places, codes << 32 | serials[rows].astype(np.int64), side="right") - 1
        found[rows] = np.where((at >= 0) & (places[at] >> 32 == codes), order[at], -1)
    return found
