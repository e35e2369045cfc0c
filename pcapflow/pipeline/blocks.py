"""Stream one capture point through TCP and framing, a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pcapflow.capture.files import File
from pcapflow.capture.records import FileFacts, start_of
from pcapflow.capture.segments import read_segments
from pcapflow.columns.frames import Frames
from pcapflow.model import left_out
from pcapflow.model.errors import InputError
from pcapflow.model.limits import BLOCK_BYTES
from pcapflow.model.tls import Tls
from pcapflow.pipeline.census import Census
from pcapflow.pipeline.framing import Framer
from pcapflow.pipeline.recognition import searched_in_vain
from pcapflow.pipeline.secrets import PointSecrets
from pcapflow.tcp.output import Delivery, Marks, Piece
from pcapflow.tcp.roles import client_sides
from pcapflow.tcp.tracker import Tracker
from pcapflow.tls.keylog import KeyLog
from pcapflow.tls.layer import TlsLayer


@dataclass(frozen=True)
class Reading:
    """How to read. No result depends on `block_bytes`."""

    on_read: Callable[[int], object] | None = None  # told of each number of bytes taken from a file
    block_bytes: int = BLOCK_BYTES
    keys: KeyLog = field(default_factory=KeyLog)
    decode_as: dict[int, str] = field(default_factory=dict)  # protocols by port, in place of a guess
    hashed: bool = False  # whether to take the digest of each file


@dataclass
class Block:
    """Valid until the next is asked for."""

    delivery: Delivery = field(repr=False)  # with plaintext in the place of TLS
    frames: dict[str, Frames]  # by protocol
    wire: list[Piece] = field(repr=False)  # as captured
    wire_carriers: Marks  # the packets that carried those


class Pipeline:
    def __init__(self, files: list[File], reading: Reading) -> None:
        self.files, self._reading = files, reading
        self.facts: list[FileFacts] = []
        self.tracker = Tracker()
        self.tls = TlsLayer(PointSecrets(reading.keys, files, self.facts).of)
        self.framer = Framer(self.tracker.connections, self.tls.sides, reading.decode_as)

    def blocks(self) -> Iterator[Block]:
        reading, census = self._reading, Census(self.files)
        for segments in read_segments(self.files, self.facts, reading.on_read, reading.block_bytes, reading.hashed):
            start_ns = start_of(self.facts)
            self._note_gaps()
            try:
                delivery = self.tracker.feed(segments, start_ns)
                census.check(len(self.tracker.connections))
            except InputError as error:
                raise InputError(f"{self.facts[-1].name}: {error}") from None
            yield self._block(delivery)
        self._note_gaps()
        delivery = self.tracker.finish(max(facts.last_ns or 0 for facts in self.facts))
        yield self._block(delivery)
        self.framer.finish()
        for warning in self._left_out():
            self.facts[0].leave_out(warning)

    def _note_gaps(self) -> None:
        self.tracker.log.unseen = [facts.unseen for facts in self.facts if facts.unseen]

    def _left_out(self) -> Iterator[str]:
        yield from left_out.abandoned_holes(self.tracker.log.abandoned)
        yield from left_out.dropped_records({s: self.tls.dropped_bytes(s) for s in self.tls.sessions})
        yield from left_out.fruitless_searches(searched_in_vain(self.framer.conversations, self.tracker.connections))
        yield from left_out.large_frames(self.framer.large_frames)
        yield from left_out.trimmed_frames(self.framer.trimmed_frames)

    def _block(self, delivery: Delivery) -> Block:
        plain = self.tls.feed(delivery)
        return Block(plain, self.framer.feed(plain), delivery.pieces, delivery.carriers)

    def left_frames_out(self, stream: int) -> bool:
        """Whether a limit explains the bytes that were skipped on it."""
        past_limit = stream in self.framer.large_frames or stream in self.tracker.log.abandoned
        return past_limit or self.tls.dropped_bytes(stream) > 0

    def tls_state(self, stream: int) -> Tls | None:
        if session := self.tls.sessions.get(stream):
            return session.state
        talk = self.framer.conversations.get(stream)
        return Tls.NO_HANDSHAKE if talk and talk.protocol == "tls" else None

    def tls_states(self) -> list[str]:
        """The name of the state of each connection with TLS."""
        states = map(self.tls_state, range(len(self.tracker.connections)))
        return [state.name for state in states if state is not None]

    def known_client_side(self, stream: int) -> int | None:
        """By the handshake, or else by who sent requests."""
        if stream >= len(self.tracker.connections):
            return None
        side, talk = self.tracker.connections[stream].client_side, self.framer.conversations.get(stream)
        return talk.client_side if side is None and talk else side

    def client_sides(self) -> list[int]:
        """For each stream so far, which side is the client."""
        return client_sides(self.tracker.connections, map(self.known_client_side, range(len(self.tracker.connections))))
