"""What the packets inside runs say of time. It steers nothing, so it is worked out for a whole block at once."""

from collections.abc import Iterator

import numpy as np

from pcapflow.capture.segments import Segments
from pcapflow.columns.wire import Array, changes
from pcapflow.tcp.connection import Connection
from pcapflow.tcp.half import Half, distance
from pcapflow.tcp.output import place


class TakenRuns:
    def __init__(self) -> None:
        self._runs: list[tuple[int, ...]] = []
        self._landed: list[tuple[int, int, int]] = []  # half, end and time of earlier packets that runs acknowledged

    def add(self, connection: Connection, start: int, end: int) -> None:
        """Call before the connection is advanced."""
        zero, one = connection.halves
        self._runs.append(
            (
                start, end, connection.stream, connection.last_ns, connection.reset,
                zero.seq(zero.high), zero.high, zero.acked or 0,
                one.seq(one.high), one.high, one.acked or 0,
            )
        )  # fmt: skip

    def landed(self, half: Half, packets: list[tuple[int, int, int]]) -> None:
        self._landed += [(half.id, end, time_ns) for end, _, time_ns in packets]

    def settle(self, s: Segments, sides: Array, connections: list[Connection]) -> tuple[Array, Array]:
        """Give connections their pauses and round trips. Returns the marks of data, and of acknowledgements."""
        if not self._runs:
            return np.zeros((0, 4), np.int64), np.zeros((0, 4), np.int64)
        runs = np.array(self._runs, np.int64).T
        sizes = runs[1] - runs[0]
        firsts = np.cumsum(sizes) - sizes
        rows = np.arange(sizes.sum()) + np.repeat(runs[0] - firsts, sizes)
        stream, side, time_ns, length = np.repeat(runs[2], sizes), sides[rows], s.time_ns[rows], s.length[rows]
        numbers = s.seq[rows] + length, s.ack[rows]
        landed = np.array(self._landed, np.int64).reshape(-1, 3)
        busy = np.repeat(runs[4] != 0, sizes)
        carriers: list[Array] = []
        acks: list[Array] = []
        for sender in (0, 1):
            seq, high, acked = runs[5 + 3 * sender : 8 + 3 * sender]
            half, own = 2 * runs[2] + sender, side == sender
            # Of the sender's bytes: the end of a packet's own, or what it acknowledges.
            offset = np.repeat(high, sizes) + distance(np.where(own, *numbers), np.repeat(seq, sizes))
            at = np.repeat(place(half, high) - high, sizes) + offset
            sent, heard = _before(at * own, place(half, high), firsts), _before(at * ~own, place(half, acked), firsts)
            busy |= (sent > heard) & np.repeat(acked != 0, sizes)

            data, news = np.flatnonzero(own & (length > 0)), np.flatnonzero(~own & (at > heard))
            for marks, picked in ((carriers, data), (acks, news)):
                columns = (2 * stream[picked] + sender, offset[picked], s.serial[rows[picked]], time_ns[picked])
                marks.append(np.stack(columns, axis=1))

            ends = np.concatenate((place(landed[:, 0], landed[:, 1]), at[data], [np.iinfo(np.int64).max]))
            order = np.argsort(ends, kind="stable")
            oldest = order[np.searchsorted(ends[order], heard[news], side="right")]
            wait = time_ns[news] - np.concatenate((landed[:, 2], time_ns[data], [0]))[oldest]
            timed = (ends[oldest] <= at[news]) & (wait >= 0)
            for number, wait_ns in _by_stream(np.minimum, stream[news[timed]], wait[timed]):
                connections[number].halves[1 - sender].took_to_acknowledge(wait_ns)

        pause = np.diff(time_ns, prepend=0)
        pause[firsts] = time_ns[firsts] - runs[3]
        for number, pause_ns in _by_stream(np.maximum, stream, pause * ~busy):
            silences = connections[number].silences
            silences.longest_ns = max(silences.longest_ns, pause_ns)
        return np.concatenate(carriers), np.concatenate(acks)


def _before(places: Array, at_start: Array, firsts: Array) -> Array:
    """The furthest place reached before each packet. Places only grow, from run to run too."""
    shifted = np.roll(places, 1)
    shifted[firsts] = at_start
    return np.maximum.accumulate(shifted)


def _by_stream(pick: np.ufunc, stream: Array, values: Array) -> Iterator[tuple[int, int]]:
    starts = np.flatnonzero(changes(stream))
    return zip(stream[starts].tolist(), pick.reduceat(values, starts).tolist(), strict=True)
