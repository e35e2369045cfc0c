"""Tell each connection's protocol by its content, and cut its bytes into frames."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from pcapflow.bookkeeper.dialect import BOOKKEEPER
from pcapflow.columns.frames import SIGNATURE_BYTES, Dialect, Frames
from pcapflow.columns.wire import Array, Wire, stable_order
from pcapflow.model.limits import MAX_FRAME_BYTES, MAX_SEARCH_BYTES
from pcapflow.pulsar.dialect import PULSAR
from pcapflow.tcp.connection import Connection
from pcapflow.tcp.output import Delivery, Marks, Piece, place
from pcapflow.tcp.roles import client_sides
from pcapflow.tls.opening import PROXY_HEADER
from pcapflow.zookeeper.dialect import ZOOKEEPER

DIALECTS = (PULSAR, BOOKKEEPER, ZOOKEEPER)
# The protocols whose frames are listed, counted and checked. Of ZooKeeper too little is read for that.
DESCRIBED = (PULSAR.name, BOOKKEEPER.name)
# Named, so that a report can say why it holds no frames.
_OTHER_PROTOCOLS = re.compile(
    rb"(?P<tls>[\x16\x17]\x03[\x01-\x04][\x00-\x48])"
    rb"|(?P<http>(?:GET|POST|PUT|HEAD|DELETE|OPTIONS|PATCH|PRI) [/*h]|HTTP/1\.[01] )"
)
_TLS_HANDSHAKE = re.compile(rb"\x16\x03[\x01-\x04]")
# A frame that is cut sooner does not even show its command.
_MIN_CUT_FRAME = 10


@dataclass(slots=True)
class _Half:
    parts: list[bytes] = field(default_factory=list)  # bytes not yet part of a whole frame
    start: int = 0  # the offset of those bytes; in step and with none, that of the next frame
    end: int = 0
    needed: int = 0
    in_step: bool = False
    found_any: bool = False
    encrypted: bool = False
    header_end: int | None = None  # the offset that follows a PROXY header
    large: tuple[int, int] | None = None  # start and end of what claims to be a frame past the limit


@dataclass(slots=True)
class Conversation:
    """What framing has learnt of one connection."""

    halves: tuple[_Half, _Half] = field(default_factory=lambda: (_Half(), _Half()))
    dialect: Dialect | None = None
    protocol: str | None = None
    client_side: int | None = None
    search_budget: int = MAX_SEARCH_BYTES
    frames: int = 0
    cut_frames: int = 0
    skipped_bytes: int = 0


@dataclass
class _Found:
    """One dialect's frames so far in a block."""

    buffers: list[bytes] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    origins: list[tuple[int, int, int, bool]] = field(default_factory=list)  # frames, half, offset, from client


class Framer:
    def __init__(self, connections: list[Connection], decrypted: Container[int], decode_as: Mapping[int, str]) -> None:
        self._decrypted = decrypted  # halves whose offsets do not tell the size of a hole
        self._connections, self._decode_as = connections, decode_as
        self.conversations: defaultdict[int, Conversation] = defaultdict(Conversation)
        self.large_frames: Counter[int] = Counter()  # past the limit, by stream
        self._breaks: dict[tuple[int, int], tuple[int, int, int]] = {}  # by half and offset
        self._sound: set[tuple[int, int]] = set()  # those that proved to be large frames
        self._found: defaultdict[str, _Found] = defaultdict(_Found)
        self._break_places: list[tuple[int, int]] = []

    @property
    def breaks(self) -> list[tuple[int, int, int]]:
        """Half, serial and time of each place where a frame should have started and did not."""
        return [where for at, where in self._breaks.items() if at not in self._sound]

    def finish(self) -> None:
        """A large frame may be the last of its half, or outlast the capture."""
        for stream, talk in self.conversations.items():
            for side, half in enumerate(talk.halves):
                if half.large and half.large[0] + MAX_FRAME_BYTES < half.end <= half.large[1] + SIGNATURE_BYTES:
                    self._leave_out(2 * stream + side, half.large[0])

    def _leave_out(self, number: int, start: int) -> None:
        self.large_frames[number >> 1] += 1
        self._sound.add((number, start))

    def feed(self, delivery: Delivery) -> dict[str, Frames]:
        unknown = []
        for piece in _joined(delivery.pieces):
            self._take(piece)
            if self.conversations[piece.half >> 1].dialect is None:
                unknown.append(piece)
        self._take_again(unknown)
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
        if half.encrypted or (talk.dialect is None and talk.search_budget <= 0):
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

    def _cut_frames(self, talk: Conversation, half: _Half, number: int) -> None:
        data, at = b"".join(half.parts), 0
        starts: list[int] = []
        while True:
            if not half.in_step:
                start = self._search(talk, half, number, data, at)
                resume = max(at, len(data) - SIGNATURE_BYTES) if start is None else start
                talk.skipped_bytes += (resume - at) * half.found_any
                at, half.needed = resume, 0
                if start is None:
                    break
                half.in_step = half.found_any = True
                # A damaged length claims as much. It was true if frames go on where it said, or after another such.
                if half.large and half.start + at >= half.large[1]:
                    self._leave_out(number, half.large[0])
                half.large = None
            assert talk.dialect is not None
            at, half.needed = talk.dialect.walk(data, at, starts)
            if half.needed:
                break
            if talk.dialect is BOOKKEEPER and _TLS_HANDSHAKE.match(data, at):
                # START_TLS upgrades a bookie's connection in place. The TLS layer sees that unless it began late.
                talk.protocol, half.encrypted, at = "tls", True, len(data)
                break
            if talk.dialect.name in DESCRIBED:
                self._break_places.append((number, half.start + at))
            if (claimed := int.from_bytes(data[at : at + 4])) > MAX_FRAME_BYTES:
                half.large = half.start + at, half.start + at + 4 + claimed
            talk.skipped_bytes += 1
            half.in_step, at = False, at + 1
        self._emit(talk, number, half.start, data, starts)
        half.parts = [data[at:]] if at < len(data) else []
        half.start += at

    def _search(self, talk: Conversation, half: _Half, number: int, data: bytes, at: int) -> int | None:
        if talk.dialect:
            return talk.dialect.find(data, at, True)
        sender = self._connections[number >> 1].halves[number & 1]
        opening = sender.syn and half.start == sender.bytes.start
        if opening and (header := PROXY_HEADER.match(data)):
            half.header_end = half.start + header.end() + int.from_bytes(header[1] or b"")
        behind_header = half.header_end is not None and half.header_end >= half.start
        if other := _OTHER_PROTOCOLS.match(data, max(0, (half.header_end or half.start) - half.start)):
            talk.protocol = other.lastgroup
            # In mid-stream this may be a message's payload, so the search goes on.
            if opening or behind_header:
                talk.search_budget = 0
                return None
        for _, port in self._connections[number >> 1].ends:
            if forced := self._decode_as.get(port):
                talk.protocol, talk.dialect = forced, next(d for d in DIALECTS if d.name == forced)
                return talk.dialect.find(data, at, True)
        talk.search_budget -= len(half.parts[-1])
        head = data[:SIGNATURE_BYTES]
        # What ZooKeeper's dialect accepts where it is expected would fit other protocols too.
        if opening and (first := next((d for d in DIALECTS if d.find(head, 0, d is not ZOOKEEPER) == 0), None)):
            candidates = [(0, first)]
        else:
            candidates = [(start, d) for d in DIALECTS if (start := d.find(data, at, False)) is not None]
        if not candidates:
            return None
        start, talk.dialect = min(candidates, key=lambda candidate: candidate[0])
        talk.protocol = talk.dialect.name
        return start

    def _interrupt(self, talk: Conversation, half: _Half, number: int) -> None:
        """A hole follows. If it lies inside a frame of known size, the next frame's place is known too."""
        data, half.parts = b"".join(half.parts), []
        if half.in_step and len(data) >= _MIN_CUT_FRAME:
            self._emit(talk, number, half.start, data, [0])
            talk.cut_frames += 1
            half.start += half.needed
        else:
            talk.skipped_bytes += len(data) * half.found_any
            half.in_step = False
        half.needed = 0

    def _emit(self, talk: Conversation, number: int, offset: int, data: bytes, starts: list[int]) -> None:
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
    serial, time_ns = _packets(carriers, half, offset + captured)
    frames = Frames(wire, start, size, captured, serial, time_ns, half >> 1, half & 1, from_client[buffer] == 1, offset)
    return frames.take(stable_order(serial << 24))
