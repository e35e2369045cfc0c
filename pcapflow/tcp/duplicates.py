"""Find packets that were captured twice: on two interfaces, on a mirror port, or in and outside a tunnel."""

from dataclasses import dataclass

import numpy as np

from pcapflow.capture.segments import Segments
from pcapflow.columns.batch import Batch
from pcapflow.columns.wire import Array, mix
from pcapflow.tcp.connection import COPY_NS

# Without an IP id, a fast retransmission looks just like its original, so only a very close one counts as a copy.
_COPY_WITHOUT_ID_NS = 500_000
# How many packets of one block are still compared with the next.
_MAX_CARRIED = 4096


@dataclass
class _Seen(Batch):
    content: Array  # all that a router or a NAT leaves alone
    flow: Array
    time_ns: Array
    vantage: Array


class Duplicates:
    def __init__(self) -> None:
        self._recent = _Seen(*(np.zeros(0, np.int64) for _ in range(4)))

    def find(self, segments: Segments, flow: Array) -> tuple[Array, Array]:
        """For each segment: whether it is a copy, and the flow that it repeats under other addresses, or 0."""
        s = segments
        carried = len(self._recent)
        seen = self._recent.followed_by(_Seen(_content(s), flow, s.time_ns, s.vantage))
        self._recent = seen.take(np.flatnonzero(seen.time_ns > s.time_ns[-1] - COPY_NS)[-_MAX_CARRIED:])

        copy, twin = np.zeros(len(s), bool), np.zeros(len(s), np.int64)
        ordered = np.sort(seen.content)
        if (ordered[1:] != ordered[:-1]).all():
            return copy, twin

        earlier, later, gap = _repeats(mix(seen.content, seen.flow), seen.time_ns, carried)
        elsewhere = seen.vantage[earlier] != seen.vantage[later]
        window = np.where(elsewhere | (s.ip_id[later - carried] != 0), COPY_NS, _COPY_WITHOUT_ID_NS)
        copy[later[gap < window] - carried] = True

        earlier, later, gap = _repeats(seen.content, seen.time_ns, carried)
        translated = (gap < COPY_NS) & (seen.flow[earlier] != seen.flow[later])
        translated &= seen.vantage[earlier] != seen.vantage[later]
        twin[later[translated] - carried] = seen.flow[earlier[translated]]
        return copy, twin


def _content(s: Segments) -> Array:
    # Where a header has options, Linux puts its timestamps here.
    stamps = np.where(s.payload - s.tcp >= 32, s.wire.i64(s.tcp + 24), 0)
    stamps[s.captured < s.length] = 0
    return mix(s.seq << 32 | s.ack, s.length << 40 | s.flags << 32 | s.window << 16 | s.ip_id, stamps)


def _repeats(key: Array, time_ns: Array, first: int) -> tuple[Array, Array, Array]:
    """The rows from `first` on that repeat a key: the earlier row, the later one, and the time between them."""
    order = np.argsort(key, kind="stable")
    same = (key[order[1:]] == key[order[:-1]]) & (order[1:] >= first)
    earlier, later = order[:-1][same], order[1:][same]
    return earlier, later, np.abs(time_ns[later] - time_ns[earlier])
