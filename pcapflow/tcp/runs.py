"""The fast path. A *run* is a stretch of one connection with nothing in it but data and acknowledgements in order.

Runs are found with NumPy and taken in one step each. They decide nothing: any packet that could matter ends a run,
and goes through `Connection.receive`.
"""

from collections.abc import Iterator

import numpy as np

from pcapflow.capture.segments import ACK, PSH, Segments
from pcapflow.columns.slices import Slices
from pcapflow.columns.wire import Array, changes, stable_order
from pcapflow.model.limits import SILENCE_NS
from pcapflow.tcp.connection import Connection
from pcapflow.tcp.half import FAR, Half, distance
from pcapflow.tcp.log import Segment
from pcapflow.tcp.run_timing import TakenRuns

_TIMESTAMPS = 0x0101080A  # the options of most packets: two NOPs, and the head of the timestamps
# Shorter runs cost more than their packets would one by one.
MIN_RUN = 4

_Part = tuple[int, int, Segment, Segment]  # of a run: one side's first and last row, and their segments


class SortedBlock:
    """A block's segments, connection by connection. Within a connection they keep the capture's order."""

    def __init__(self, segments: Segments, stream: Array) -> None:
        order = stable_order(stream << 32)
        self.segments = s = segments.take(order)
        self._stream = stream = stream[order]
        self._side = side = (s.source > s.target).astype(np.int64)
        options = s.payload - s.tcp - 20
        options[(options == 12) & (s.wire.u32(s.tcp + 20) == _TIMESTAMPS)] = 0
        columns = (s.serial, s.time_ns, side, s.seq, s.ack, s.flags, s.window, s.length, s.captured, s.ttl, s.ip_id)
        self._cells = np.array((*columns, s.vantage, options), np.int64).T

        # The same rows half by half, to compare each packet with the one that its sender sent before.
        half = 2 * stream + side
        by_half = stable_order(half << 32)
        rank, rows = np.empty_like(by_half), np.arange(len(s))
        rank[by_half] = rows
        before = by_half[rank - 1]
        plain = (before < rows) & (half[before] == half)
        plain &= (s.flags & ~PSH == ACK) & (s.window > 0) & (options == 0) & (s.captured == s.length)
        plain &= (distance(s.seq, s.seq[before]) == s.length[before]) & (distance(s.ack, s.ack[before]) >= 0)
        plain &= (s.vantage == s.vantage[before]) & (np.diff(s.time_ns, prepend=0) < SILENCE_NS)

        # All payloads joined half by half, so that the data of a run is one slice.
        carrying = by_half[s.captured[by_half] > 0]
        self._payloads = Slices(s.wire, s.payload[carrying], (s.payload + s.captured)[carrying]).joined()
        self._packets_to, self._with_data = rank, by_half[s.length[by_half] > 0]
        self._bytes_to, self._segments_to = np.cumsum(s.captured[by_half])[rank], np.cumsum(s.length[by_half] > 0)[rank]

        turns = np.flatnonzero(changes(side))
        turn = np.cumsum(changes(side)) - 1
        self._turn_start, self._turn_end = turns[turn], np.append(turns[1:], len(s))[turn]
        # An acknowledgement that is ahead of its data may show a hole.
        heard = self._turn_start - 1
        self._plain = plain & (
            (heard < 0) | (stream[heard] != stream) | (distance(s.ack, (s.seq + s.length)[heard]) <= 0)
        )
        self._taken = TakenRuns()

    def stretches(self) -> Iterator[tuple[int, int, int, bool]]:
        """Stream, first row, end, and whether it is a run."""
        starts = np.flatnonzero(changes(self._plain) | changes(self._stream))
        columns = (self._stream[starts], starts, np.append(starts[1:], len(self._stream)), self._plain[starts])
        return zip(*(column.tolist() for column in columns), strict=True)

    def segment(self, row: int) -> Segment:
        return Segment._make(self._cells[row].tolist())

    def payload(self, row: int, segment: Segment) -> bytes:
        end = self._bytes_to.item(row)
        return self._payloads[end - segment.captured : end]

    def options(self, row: int, segment: Segment) -> bytes:
        if not segment.options:
            return b""
        at = self.segments.tcp.item(row) + 20
        return self.segments.wire.data[at : at + segment.options]

    def take_run(self, connection: Connection, start: int, end: int) -> bool:
        """Advance a calm connection over rows `start` to `end`. False, with nothing done, if they do not fit it."""
        parts = self._parts(start, end)
        if not self._fits(connection, parts, start, end):
            return False
        self._taken.add(connection, start, end)
        for first, last, opening, closing in parts:
            self._send(connection.halves[opening.side], first, last, opening, closing)
        for _, _, opening, closing in parts:
            peer = connection.halves[1 - opening.side]
            self._taken.landed(peer, peer.acknowledge(peer.offset(closing.ack)))
        for first, last, opening, _ in parts:
            self._keep_in_flight(connection, opening.side, first, last)
        connection.last_serial = self.segments.serial.item(end - 1)
        connection.last_ns = self.segments.time_ns.item(end - 1)
        return True

    def _parts(self, start: int, end: int) -> list[_Part]:
        """One for each side that sends in those rows. The side that leads comes first."""
        firsts = [start, self._turn_end.item(start)]
        lasts = [end - 1, self._turn_start.item(end - 1) - 1]
        if firsts[1] >= end:
            del firsts[1], lasts[1]
        elif self._side[start] != self._side[end - 1]:
            lasts.reverse()
        return [
            (first, last, self.segment(first), self.segment(last)) for first, last in zip(firsts, lasts, strict=True)
        ]

    def _fits(self, connection: Connection, parts: list[_Part], start: int, end: int) -> bool:
        """Whether the run goes on just where the connection stands. `_plain` has compared its rows with each other."""
        for _, _, opening, closing in parts:
            half, peer = connection.halves[opening.side], connection.halves[1 - opening.side]
            if half.offset(opening.seq) != half.high or not half.packets or peer.acked is None:
                return False
            if peer.offset(opening.ack) < peer.acked or peer.offset(closing.ack) - peer.high >= FAR:
                return False
        leader = parts[0][2]
        if leader.time_ns - connection.last_ns >= SILENCE_NS:
            return False
        # The first turn must not acknowledge what the capture has not shown.
        peer, turn_end = connection.halves[1 - leader.side], min(end, self._turn_end.item(start))
        return not peer.packets or peer.offset(self.segments.ack.item(turn_end - 1)) <= peer.high

    def _send(self, half: Half, first: int, last: int, opening: Segment, closing: Segment) -> None:
        half.packets += self._packets_to.item(last) - self._packets_to.item(first) + 1
        half.segments += self._segments_to.item(last) - self._segments_to.item(first) + (opening.length > 0)
        half.ttl, half.last_ns = closing.ttl, closing.time_ns
        stop = self._bytes_to.item(last)
        if size := stop - self._bytes_to.item(first) + opening.length:
            half.bytes.add_run(half.high, self._payloads[stop - size : stop])
            newest = self._with_data.item(self._segments_to.item(last) - 1)
            half.high_id, half.high_ns = self.segments.ip_id.item(newest), self.segments.time_ns.item(newest)
            half.high, half.vantage = half.high + size, closing.vantage

    def _keep_in_flight(self, connection: Connection, side: int, first: int, last: int) -> None:
        half = connection.halves[side]
        acked, room = half.acked or 0, half.flight_room()
        if acked >= half.high or room <= 0:
            return
        rows = first + np.flatnonzero(
            (self._side[first : last + 1] == side) & (self.segments.length[first : last + 1] > 0)
        )
        ends = half.high - self._bytes_to[last] + self._bytes_to[rows]
        waiting = np.flatnonzero(ends > acked)[:room]
        columns = ends[waiting], self.segments.serial[rows[waiting]], self.segments.time_ns[rows[waiting]]
        half.flight += zip(*(column.tolist() for column in columns), strict=True)

    def settle(self, connections: list[Connection]) -> tuple[Array, Array]:
        """Call once, when all rows have been taken. See `TakenRuns.settle`."""
        return self._taken.settle(self.segments, self._side, connections)
