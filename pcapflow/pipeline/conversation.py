"""What is known of each connection's protocol, and of the place that framing has reached in it."""

from dataclasses import dataclass, field

from pcapflow.bookkeeper.dialect import BOOKKEEPER
from pcapflow.columns.frames import Dialect
from pcapflow.pulsar.dialect import PULSAR
from pcapflow.tcp.proxy_header import ProxyHeader

# The protocols whose frames are listed, counted and checked. Of ZooKeeper too little is read for that.
DESCRIBED = (PULSAR.name, BOOKKEEPER.name)


@dataclass(slots=True)
class Direction:
    parts: list[bytes] = field(default_factory=list)  # bytes not yet part of a whole frame
    start: int = 0  # the offset of those bytes; in step and with none, that of the next frame
    end: int = 0
    needed: int = 0
    in_step: bool = False
    found_any: bool = False
    passed: int = 0  # bytes searched before the first frame
    encrypted: bool = False
    trimmed: bool = False  # for lack of room, what followed the first of `parts` was let go
    header: ProxyHeader | None = None
    header_end: int | None = None  # the offset that follows it
    large: tuple[int, int] | None = None  # start and end of what claims to be a frame past the limit


@dataclass(slots=True)
class Conversation:
    halves: tuple[Direction, Direction] = field(default_factory=lambda: (Direction(), Direction()))
    dialect: Dialect | None = None
    protocol: str | None = None
    client_side: int | None = None
    search_ended: bool = False  # with no dialect found
    frames: int = 0
    cut_frames: int = 0
    skipped_bytes: int = 0

    @property
    def searched(self) -> int:
        return self.halves[0].passed + self.halves[1].passed
