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
        starts, ends, run_stream, before_ns, was_reset = runs[:5]
        sizes = ends - starts
        firsts = np.cumsum(sizes) - sizes
        rows = np.arange(sizes.sum()) + np.repeat(starts - firsts, sizes)
        stream, side, time_ns, length = np.repeat(run_stream, sizes), sides[rows], s.time_ns[rows], s.length[rows]
        numbers = s.seq[rows] + length, s.ack[rows]
        landed = np.array(self._landed, np.int64).reshape(-1, 3)
        busy = np.repeat(was_reset != 0, sizes)
        carriers: list[Array] = []
        acks: list[Array] = []
        for sender, (seq, high, acked) in enumerate((runs[5:8], runs[8:])):
            half, own = 2 * run_stream + sender, side == sender
            # Of the sender's bytes: the end of a packet's own, or what it acknowledges.
            offset = np.repeat(high, sizes) + distance(np.where(own, *numbers), np.repeat(seq, sizes))
            at = np.repeat(place(half, high) - high, sizes) + offset
            sent, heard = _before(at * own, place(half, high), firsts), _before(at * ~own, place(half, acked), firsts)
            busy |= (sent > heard) & np.repeat(acked != 0, sizes)

            data, news = np.flatnonzero(own & (length > 0)), np.flatnonzero(~own & (at > heard))
            for marks, picked in ((carriers, data), (acks, news)):
                columns = (2 * stream[picked] + sender, offset[picked], s.serial[rows[picked]], time_ns[picked])
                marks.append(np.stack(columns, axis=1))

            oldest_at, oldest_ns = _oldest_in_flight(landed, at[data], time_ns[data], heard[news])
            wait = time_ns[news] - oldest_ns
            timed = (oldest_at <= at[news]) & (wait >= 0)
            for number, wait_ns in _by_stream(np.minimum, stream[news[timed]], wait[timed]):
                connections[number].halves[1 - sender].took_to_acknowledge(wait_ns)

        pause = np.diff(time_ns, prepend=0)
        pause[firsts] = time_ns[firsts] - before_ns
        for number, pause_ns in _by_stream(np.maximum, stream, pause * ~busy):
            silences = connections[number].silences
            silences.longest_ns = max(silences.longest_ns, pause_ns)
        return np.concatenate(carriers), np.concatenate(acks)


def _before(places: Array, at_start: Array, firsts: Array) -> Array:
    """The furthest place reached before each packet. Places only grow, from run to run too."""
    shifted = np.roll(places, 1)
    shifted[firsts] = at_start
    return np.maximum.accumulate(shifted)


def _oldest_in_flight(landed: Array, ends: Array, sent_ns: Array, acked: Array) -> tuple[Array, Array]:
    """For each place in `acked`: the end and time of the first packet beyond it, sent before the runs or in them."""
    ends = np.concatenate((place(landed[:, 0], landed[:, 1]), ends, [np.iinfo(np.int64).max]))
    order = np.argsort(ends, kind="stable")
    oldest = order[np.searchsorted(ends[order], acked, side="right")]
    return ends[oldest], np.concatenate((landed[:, 2], sent_ns, [0]))[oldest]


def _by_stream(pick: np.ufunc, stream: Array, values: Array) -> Iterator[tuple[int, int]]:
    starts = np.flatnonzero(changes(stream))
    return zip(stream[starts].tolist(), pick.reduceat(values, starts).tolist(), strict=True)
