"""Mend missing and damaged times. One wrong time would otherwise be a silence on every connection."""

from collections.abc import Iterator

import numpy as np

from pcapflow.capture.records import NO_TIME, Damaged, FileFacts, Records
from pcapflow.columns.wire import Array
from pcapflow.model.limits import SILENCE_NS

# The first and last packets have a neighbour on one side only, so a real pause cannot be told from a smaller error.
EDGE_NS = 24 * 3600 * 10**9
# The first packet is judged by the two after it.
_AHEAD = 2


def with_sound_times(blocks: Iterator[Records], facts: FileFacts) -> Iterator[Records]:
    """The same blocks, each held back until the packets after it are known. Their times go into `facts`."""
    waiting: list[Records] = []
    before = NO_TIME

    def release(keep: int) -> Iterator[Records]:
        nonlocal before
        while waiting and sum(map(len, waiting[1:])) >= keep:
            records = waiting.pop(0)
            ahead = [time for later in waiting for time in later.time_ns[:_AHEAD].tolist()]
            records.time_ns = _mended(records.time_ns, before, ahead, facts)
            if records.time_ns[-1] != NO_TIME:
                _account(records.time_ns, before, facts)
            before = int(records.time_ns[-1])
            records.time_ns = np.maximum(records.time_ns, 0)
            yield records

    try:
        for records in blocks:
            facts.packets += len(records)
            if len(stamps := records.time_ns[records.time_ns != NO_TIME]):
                extremes = (*facts.stamps_ns, int(stamps.min()), int(stamps.max()))
                facts.stamps_ns = min(extremes), max(extremes)
            waiting.append(records)
            yield from release(_AHEAD)
    except Damaged:
        yield from release(0)
        raise
    yield from release(0)


def _mended(own: Array, before: int, ahead: list[int], facts: FileFacts) -> Array:
    times = np.concatenate(([before], own, np.array([*ahead, NO_TIME], np.int64)))
    known = np.flatnonzero(times != NO_TIME)
    times[known[_strays(times[known], starts=before == NO_TIME, ends=not ahead)]] = NO_TIME
    times[0] = before
    timed = times != NO_TIME
    if not timed[1 : 1 + len(own)].all():
        facts.warn("some packets have a missing or damaged time, and take that of a neighbour")
        times = times[np.maximum.accumulate(np.where(timed, np.arange(len(times)), timed.argmax()))]
    return times[1 : 1 + len(own)]


def _strays(times: Array, starts: bool, ends: bool) -> Array:
    """Times far outside those of two neighbours that agree with each other."""
    stray = np.zeros(len(times), bool)
    if len(times) >= 3:
        earlier, own, later = times[:-2], times[1:-1], times[2:]
        outside = (own - later >= SILENCE_NS) | (earlier - own >= SILENCE_NS)
        stray[1:-1] = outside & (earlier - later < SILENCE_NS)
        if starts and abs(times[2] - times[1]) < EDGE_NS:
            stray[0] = times[0] - max(times[1], times[2]) >= SILENCE_NS or times[1] - times[0] > EDGE_NS
        if ends and abs(times[-2] - times[-3]) < EDGE_NS:
            stray[-1] = min(times[-2], times[-3]) - times[-1] >= SILENCE_NS or times[-1] - times[-2] > EDGE_NS
    return stray


def _account(times: Array, before: int, facts: FileFacts) -> None:
    first, last = int(times.min()), int(times.max())
    facts.first_ns = first if facts.first_ns is None else min(first, facts.first_ns)
    facts.last_ns = max(last, facts.last_ns or 0)
    pauses = np.diff(times, prepend=times[0] if before == NO_TIME else before)
    facts.longest_pause_ns = max(facts.longest_pause_ns, int(pauses.max()))
