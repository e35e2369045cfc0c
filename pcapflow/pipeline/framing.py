"""Cut each connection's bytes into frames."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from pcapflow.bookkeeper.dialect import BOOKKEEPER
from pcapflow.columns.frames import SIGNATURE_BYTES, Frames
from pcapflow.columns.wire import Array, Wire, stable_order
from pcapflow.model.limits import MAX_FRAME_BYTES, MAX_UNFINISHED_FRAME_BYTES
from pcapflow.model.room import Room
from pcapflow.pipeline.conversation import DESCRIBED, Conversation, Direction
from pcapflow.pipeline.recognition import recognise
from pcapflow.tcp.connection import Connection
from pcapflow.tcp.output import Delivery, Marks, Piece, place
from pcapflow.tcp.roles import client_sides
from pcapflow.zookeeper.dialect import ZOOKEEPER

_TLS_HANDSHAKE = re.compile(rb"\x16\x03[\x01-\x04]")
# A frame that is cut sooner does not even show its command.
_MIN_CUT_FRAME = 10
# What stays of a frame for which there is no room: enough for its command and metadata.
_HEAD_BYTES = 4096


@dataclass
class _Found:
    """One dialect's frames so far in a block."""

    buffers: list[bytes] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    origins: list[tuple[int, int, int, bool]] = field(default_factory=list)  # frames, half, offset, from client
    let_go: dict[int, int] = field(default_factory=dict)  # by buffer: the bytes that came after it and were not kept


class Framer:
    def __init__(self, connections: list[Connection], decrypted: Container[int], decode_as: Mapping[int, str]) -> None:
        self._decrypted = decrypted  # halves whose offsets do not tell the size of a hole
        self._connections, self._decode_as = connections, decode_as
        self.conversations: defaultdict[int, Conversation] = defaultdict(Conversation)
        self.large_frames: Counter[int] = Counter()  # past the limit, by stream
        self.trimmed_frames: Counter[int] = Counter()  # for lack of room, by stream
        self._room = Room(MAX_UNFINISHED_FRAME_BYTES)
        self._breaks: dict[tuple[int, int], tuple[int, int, int]] = {}  # by half and offset
        self._sound: set[tuple[int, int]] = set()  # those that proved to be large frames
        self._found: defaultdict[str, _Found] = defaultdict(_Found)
        self._break_places: list[tuple[int, int]] = []

    @property
    def breaks(self) -> list[tuple[int, int, int]]:
        """Half, serial and time of each place where a frame should have started and did not."""
        return [where for at, where in self._breaks.items() if at not in self._sound]

    def finish(self) -> None:
        """A large frame may be the first or the last of its half, or outlast the capture."""
        for stream, talk in self.conversations.items():
            for side, half in enumerate(talk.halves):
                if half.passed > MAX_FRAME_BYTES and talk.protocol in DESCRIBED:
                    self.large_frames[stream] += 1
                    talk.skipped_bytes += half.passed
                if half.large and half.large[0] + MAX_FRAME_BYTES < half.end <= half.large[1] + SIGNATURE_BYTES:
                    self._leave_out(2 * stream + side, half.large[0])

    def _leave_out(self, number: int, start: int) -> None:
        self.large_frames[number >> 1] += 1
        self._sound.add((number, start))

    def feed(self, delivery: Delivery) -> dict[str, Frames]:
        unknown, arrived = [], 0
        for piece in _joined(delivery.pieces):
            self._take(piece)
            arrived += len(piece.data)
            if self.conversations[piece.half >> 1].dialect is None:
                unknown.append(piece)
        self._take_again(unknown)
        if self._room.may_be_full(arrived):
            self._make_room()
        for half, offset in self._break_places:
            serial, time_ns = _packets(delivery.carriers, np.array([half]), np.array([offset + 1]))
            self._breaks[half, offset] = half, int(serial[0]), int(time_ns[0])
        found, self._found, self._break_places = self._found, defaultdict(_Found), []
        return {name: _frames(some, delivery.carriers) for name, some in found.items() if some.starts}

    def _take_again(self, pieces: list[Piece]) -> None:
        """ZooKeeper's replies seldom show the protocol. They can be read once the other side's requests have."""
        talks = self.conversations
        pieces = [p for p in pieces if talks[p.half >> 1].dialect is ZOOKEEPER]
        for piece in [p for p in pieces if not talks[p.half >> 1].halves[p.half & 1].found_any]:
            self._take(piece)

    def _take(self, piece: Piece) -> None:
        talk = self.conversations[piece.half >> 1]
        half, (_, offset, data, cut) = talk.halves[piece.half & 1], piece
        if half.encrypted or talk.search_ended:
            return
        if half.parts and offset != half.end:
            self._interrupt(talk, half, piece.half)
        if offset != half.end and piece.half in self._decrypted:
            half.in_step = False
        half.end = offset + len(data)
        if not half.parts:
            if half.in_step and offset <= half.start:
                data = data[half.start - offset :]
            else:
                half.in_step, half.start, half.needed = False, offset, 0
        if data:
            half.parts.append(data)
            if half.end - half.start >= half.needed:
                self._cut_frames(talk, half, piece.half)
        if cut and half.parts:
            self._interrupt(talk, half, piece.half)

    def _cut_frames(self, talk: Conversation, half: Direction, number: int) -> None:
        if half.trimmed:
            self._end_trimmed(talk, half, number)
        data, at = b"".join(half.parts), 0
        starts: list[int] = []
        while True:
            if not half.in_step:
                at = self._fall_in_step(talk, half, number, data, at)
            if not half.in_step:
                break
            assert talk.dialect is not None
            at, half.needed = talk.dialect.walk(data, at, starts)
            if half.needed:
                break
            if talk.dialect is BOOKKEEPER and _TLS_HANDSHAKE.match(data, at):
                # START_TLS upgrades a bookie's connection in place. The TLS layer sees that unless it began late.
                talk.protocol, half.encrypted, at = "tls", True, len(data)
                break
            self._note_break(talk, half, number, data, at)
            half.in_step, at = False, at + 1
        self._emit(talk, number, half.start, data, starts)
        half.parts = [data[at:]] if at < len(data) else []
        half.start += at

    def _fall_in_step(self, talk: Conversation, half: Direction, number: int, data: bytes, at: int) -> int:
        """The start of the next frame, or else of the bytes that may yet prove to be one."""
        if talk.dialect:
            start = talk.dialect.find(data, at, True)
        else:
            start = recognise(talk, self._connections[number >> 1], number & 1, data, self._decode_as)
        resume = max(at, len(data) - SIGNATURE_BYTES) if start is None else start
        if half.found_any:
            talk.skipped_bytes += resume - at
        else:
            half.passed += resume - at
        half.needed = 0
        if start is not None:
            half.in_step = half.found_any = True
            # A damaged length claims as much. It was true if frames go on where it said, or after another such.
            if half.large and half.start + start >= half.large[1]:
                self._leave_out(number, half.large[0])
            half.large = None
        return resume

    def _note_break(self, talk: Conversation, half: Direction, number: int, data: bytes, at: int) -> None:
        """A frame should have started here: the bytes are damaged, or it is past the limit."""
        if talk.dialect and talk.dialect.name in DESCRIBED:
            self._break_places.append((number, half.start + at))
        if (claimed := int.from_bytes(data[at : at + 4])) > MAX_FRAME_BYTES:
            half.large = half.start + at, half.start + at + 4 + claimed
        talk.skipped_bytes += 1

    def _make_room(self) -> None:
        """Keep only the heads of the frames that have waited longest. Many of those will never be finished."""
        waiting = [
            (self._connections[stream].last_ns, half)
            for stream, talk in self.conversations.items()
            for half in talk.halves
            if half.parts and half.in_step
        ]
        head = min(_HEAD_BYTES, max(SIGNATURE_BYTES, self._room.limit // (4 * len(waiting) + 1)))
        halves = [half for _, half in sorted(waiting, key=lambda pair: pair[0])]
        beyond = [max(0, sum(map(len, half.parts)) - head) for half in halves]
        for half, size in zip(halves[: self._room.too_many(beyond)], beyond, strict=False):
            if size:
                half.parts, half.trimmed = [(half.parts[0] if half.trimmed else b"".join(half.parts))[:head]], True

    def _end_trimmed(self, talk: Conversation, half: Direction, number: int) -> None:
        """It is passed on like one that a snap length cut, but at the packet that ended it."""
        head, last, end = half.parts[0], half.parts[-1], half.start + half.needed
        self._emit(talk, number, half.start, head, [0], min(half.end, end) - half.start - len(head))
        self.trimmed_frames[number >> 1] += 1
        half.parts = [last[end - half.end :]] if half.end > end else []
        half.start, half.needed, half.trimmed = end, 0, False

    def _interrupt(self, talk: Conversation, half: Direction, number: int) -> None:
        """A hole follows. If it lies inside a frame of known size, the next frame's place is known too."""
        if half.trimmed:
            talk.cut_frames += 1
            self._end_trimmed(talk, half, number)
            return
        data, half.parts = b"".join(half.parts), []
        if half.in_step and len(data) >= _MIN_CUT_FRAME:
            self._emit(talk, number, half.start, data, [0])
            talk.cut_frames += 1
            half.start += half.needed
        else:
            talk.skipped_bytes += len(data) * half.found_any
            half.in_step = False
        half.needed = 0

    def _emit(
        self, talk: Conversation, number: int, offset: int, data: bytes, starts: list[int], let_go: int = 0
    ) -> None:
        if not starts or talk.dialect is None:
            return
        side, connection = number & 1, self._connections[number >> 1]
        if talk.client_side is None:
            talk.client_side = connection.client_side
        for start in starts if talk.client_side is None else ():
            if (from_client := talk.dialect.from_client(data, start)) is not None:
                talk.client_side = side if from_client else 1 - side
                break
        client_side = client_sides([connection], [None])[0] if talk.client_side is None else talk.client_side
        talk.frames += len(starts)
        found = self._found[talk.dialect.name]
        if let_go:
            found.let_go[len(found.buffers)] = let_go
        found.buffers.append(data)
        found.starts += starts
        found.origins.append((len(starts), number, offset, side == client_side))


def _joined(pieces: list[Piece]) -> Iterator[Piece]:
    """The same bytes in as few pieces as their holes allow."""
    by_half: defaultdict[int, list[Piece]] = defaultdict(list)
    for piece in pieces:
        by_half[piece.half].append(piece)
    for half, own in by_half.items():
        first = 0
        for index, (piece, following) in enumerate(zip(own, [*own[1:], None], strict=True)):
            if following is None or following.offset != piece.offset + len(piece.data):
                yield Piece(half, own[first].offset, b"".join([p.data for p in own[first : index + 1]]), piece.cut)
                first = index + 1


def _packets(carriers: Marks, half: Array, end: Array) -> tuple[Array, Array]:
    rows, _ = carriers.reaching(place(half, end))
    return carriers.serial[rows], carriers.time_ns[rows]


def _frames(found: _Found, carriers: Marks) -> Frames:
    wire = Wire(*found.buffers)
    counts, halves, offsets, from_client = np.array(found.origins, np.int64).T
    sizes = np.array([len(buffer) for buffer in found.buffers])
    buffer = np.repeat(np.arange(len(counts)), counts)
    local = np.fromiter(found.starts, np.int64, len(found.starts))
    start = local + (np.cumsum(sizes) - sizes)[buffer]
    size = wire.u32(start) + 4
    captured = np.minimum(size, sizes[buffer] - local)
    half, offset = halves[buffer], offsets[buffer] + local
    reached = offset + captured
    if found.let_go:
        reached[np.searchsorted(buffer, list(found.let_go))] += list(found.let_go.values())
    serial, time_ns = _packets(carriers, half, reached)
    frames = Frames(wire, start, size, captured, serial, time_ns, half >> 1, half & 1, from_client[buffer] == 1, offset)
    return frames.take(stable_order(serial << 24))
