"""The contract between the pipeline and a protocol's decoder."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from pcapflow.columns.batch import Batch
from pcapflow.columns.rows import Rows
from pcapflow.columns.wire import Array, Wire
from pcapflow.model.schema import FLAWS, Flaw, Schema

# No dialect needs more than this to recognise a frame's start.
SIGNATURE_BYTES = 64


@dataclass(frozen=True)
class Dialect:
    """How to find a protocol's frames. Each starts with four bytes that count the rest."""

    name: str
    # The first place from an offset on where a frame starts. The flag says that this protocol is expected there.
    find: Callable[[bytes, int, bool], int | None]
    # Append the starts of whole frames from an offset on. Gives where it stopped, and how many bytes the frame there
    # needs: 0 if it is no frame.
    walk: Callable[[bytes, int, list[int]], tuple[int, int]]
    # Whether the frame at an offset comes from a client. None if either side may send it.
    from_client: Callable[[bytes, int], bool | None]


@dataclass
class Frames(Batch):
    """The frames of one protocol in one block, across connections, in the order of the packets that completed them."""

    wire: Wire
    start: Array  # of the length prefix
    size: Array  # with the prefix
    captured: Array  # less than `size` where a hole or the snap length cut it
    serial: Array
    time_ns: Array
    stream: Array
    side: Array
    from_client: Array  # as far as is known by now
    offset: Array  # where it starts in its half

    def where(self) -> dict[str, Array]:
        """The columns that every table has."""
        return {"serial": self.serial, "time_ns": self.time_ns, "stream": self.stream}

    def where_is(self, row: int) -> dict[str, int]:
        """`where`, for one frame."""
        return {name: column.item(row) for name, column in self.where().items()}


class Sink:
    """Where decoders put their rows."""

    def __init__(self) -> None:
        self.tables: dict[str, Rows] = {}
        self.counts: Counter[tuple[str, str]] = Counter()  # frames, by protocol and command
        self.large_batches: Counter[int] = Counter()  # too large to open, by stream
        self.requests: list[tuple[Rows, int, Frames]] = []

    def rows(self, schema: Schema) -> Rows:
        if schema.name not in self.tables:
            self.tables[schema.name] = Rows(schema)
        return self.tables[schema.name]

    def await_tcp_ack(self, schema: Schema, frames: Frames) -> None:
        """Have `tcp_ack_s` filled in for the last rows added, which stand for `frames`."""
        rows = self.rows(schema)
        self.requests.append((rows, len(rows) - len(frames), frames))

    def flaw(self, frames: Frames, wrong: Array, kind: Flaw, command: str | None) -> None:
        if wrong.any():
            frames = frames.take(wrong)
            self.rows(FLAWS).extend(
                **frames.where(), from_client=frames.side, kind=kind, command=[command] * len(frames)
            )
