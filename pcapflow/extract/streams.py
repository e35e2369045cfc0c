"""The clean bytes of each connection, kept on disk. A packet's payload is read from here and never from the capture,
so every copy of a byte is treated alike, and whatever was not decoded is zeros."""

import bisect
import re
from collections import defaultdict
from typing import BinaryIO, NamedTuple

import numpy as np

from pcapflow.capture.segments import Segments
from pcapflow.columns.frames import Frames
from pcapflow.extract.bookkeeper import clean_bookkeeper
from pcapflow.extract.context import Flow
from pcapflow.extract.pulsar import PulsarCleaner
from pcapflow.extract.zookeeper import clean_zookeeper
from pcapflow.pipeline.framing import Framer
from pcapflow.tcp.output import Delivery, Marks, Piece
from pcapflow.tcp.tracker import Tracker

_TLS_RECORD = re.compile(rb"[\x14-\x17]\x03[\x01-\x04][\x00-\x48].", re.DOTALL)
_HTTP_OPENING = re.compile(rb"(?:GET|POST|PUT|HEAD|DELETE|OPTIONS|PATCH) /|HTTP/1\.[01] \d{3} ")
_SEQUENCE_SPACE = 1 << 32


class _Run(NamedTuple):
    """Bytes that lie side by side both in their connection and in the store."""

    seq: int
    size: int
    place: int

    def is_followed_by(self, seq: int, place: int) -> bool:
        return (self.seq + self.size, self.place + self.size) == (seq, place)


class CleanStreams:
    def __init__(self, store: BinaryIO, pulsar: PulsarCleaner, from_ns: int) -> None:
        """Frames that were complete before `from_ns` are followed, to stay in step, but not kept."""
        self._store, self._pulsar, self._from_ns = store, pulsar, from_ns
        self._tracker = Tracker()
        self._framer = Framer(self._tracker.connections, (), {})
        self._runs: defaultdict[Flow, list[_Run]] = defaultdict(list)
        self._next_record: dict[int, int] = {}
        self._ends: dict[int, int] = {}

    def feed(self, segments: Segments, start_ns: int) -> None:
        self._take(self._tracker.feed(segments, start_ns))

    def finish(self, end_ns: int) -> None:
        self._take(self._tracker.finish(end_ns))
        # A last frame that is unfinished counts as cut. As zeros it would read as a broken one.
        last = Marks.of(np.array([[0, 0, 0, end_ns]]))
        self._take(Delivery([Piece(half, end, b"", cut=True) for half, end in self._ends.items()], last, last))
        for runs in self._runs.values():
            runs.sort()

    def read(self, flow: Flow, seq: int, size: int) -> bytes:
        if (beyond := seq + size - _SEQUENCE_SPACE) > 0:
            return self.read(flow, seq, size - beyond) + self.read(flow, 0, beyond)
        out, runs = bytearray(size), self._runs[flow]
        first, beyond = bisect.bisect_left(runs, (seq,)), bisect.bisect_left(runs, (seq + size,))
        for start, length, place in runs[max(first - 1, 0) : beyond]:
            low, high = max(start, seq), min(start + length, seq + size)
            if low < high:
                self._store.seek(place + low - start)
                out[low - seq : high - seq] = self._store.read(high - low)
        return bytes(out)

    def _take(self, delivery: Delivery) -> None:
        for dialect, frames in self._framer.feed(delivery).items():
            self._frames(dialect, frames.take(frames.time_ns >= self._from_ns))
        for half, offset, data, _ in delivery.pieces:
            self._ends[half] = offset + len(data)
            sender = self._framer.conversations[half >> 1].halves[half & 1]
            if sender.header and offset + sender.header.size == sender.header_end:
                self._keep(half, offset, sender.header.plain)
            protocol = self._framer.conversations[half >> 1].protocol
            if protocol == "tls":
                self._records(half, offset, data)
            elif protocol == "http" and (opening := _HTTP_OPENING.match(data)):
                self._keep(half, offset, opening[0])

    def _frames(self, protocol: str, frames: Frames) -> None:
        f = frames.take(np.lexsort((frames.offset, frames.side, frames.stream)))
        columns = (column.tolist() for column in (2 * f.stream + f.side, f.offset, f.start, f.captured, f.size))
        for half, offset, start, captured, size, asks in zip(*columns, f.from_client.tolist(), strict=True):
            data = f.wire.data[start : start + captured]
            if protocol == "pulsar":
                clean = self._pulsar.frame(data, size)
            elif protocol == "bookkeeper":
                clean = clean_bookkeeper(data, size, asks, self._pulsar.entry)
            else:
                clean = clean_zookeeper(data, size, asks)
            self._keep(half, offset, clean)

    def _records(self, half: int, offset: int, data: bytes) -> None:
        """Each becomes application data, so that Wireshark does not look for a handshake in the zeros."""
        at = max(self._next_record.get(half, offset) - offset, 0)
        while header := _TLS_RECORD.match(data, at):
            self._keep(half, offset + at, b"\x17" + header[0][1:])
            at = header.end() + int.from_bytes(header[0][3:])
        self._next_record[half] = offset + at

    def _keep(self, half: int, offset: int, clean: bytes) -> None:
        connection, side = self._tracker.connections[half >> 1], half & 1
        seq = connection.halves[side].seq(offset)
        runs, place = self._runs[connection.ends[side], connection.ends[1 - side]], self._store.tell()
        self._store.write(clean)
        if (beyond := seq + len(clean) - _SEQUENCE_SPACE) > 0:
            runs.append(_Run(0, beyond, place + len(clean) - beyond))
        if runs and runs[-1].is_followed_by(seq, place):
            runs[-1] = runs[-1]._replace(size=runs[-1].size + len(clean))
        else:
            runs.append(_Run(seq, len(clean), place))
