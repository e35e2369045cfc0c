"""How a table is declared."""

from dataclasses import dataclass
from enum import IntEnum, auto


@dataclass(frozen=True)
class Column:
    """`dtype` is a pandas type, `text`, or an enum. Capitalised integers, floats, text and enums can be null."""

    name: str
    dtype: str | type[IntEnum]
    doc: str


@dataclass(frozen=True)
class Schema:
    name: str
    doc: str
    columns: tuple[Column, ...]


def table(name: str, doc: str, *columns: Column) -> Schema:
    """Every row is tied to a packet and a connection. `file` and `packet` are added from `serial` when it is built."""
    common = (
        Column("serial", "uint32", "The packet's number in the whole capture: `packet`, unless the set is rotated."),
        Column("time_ns", "int64", "The packet's time, in nanoseconds since 1970."),
        Column("stream", "int32", "The connection: Wireshark's `tcp.stream`, and the row of `connections`."),
    )
    return Schema(name, doc, (*common, *columns))


FROM_CLIENT = Column("from_client", "bool", "Whether the side that opened the connection sent it.")
TCP_ACK = Column("tcp_ack_s", "float32", "Seconds until the receiver's kernel acknowledged it. Null if it never did.")


class Flaw(IntEnum):
    LENGTH = 0  # no frame starts where the last one ended
    UNPARSABLE = auto()
    MISSING_FIELD = auto()
    CHECKSUM = auto()
    BATCH = auto()  # it does not decompress, or its members do not add up


FLAWS = table(
    "flaws",
    "Frames that are wrong in bytes that were captured whole.",
    FROM_CLIENT,
    Column("kind", Flaw, "What is wrong."),
    Column("command", "text", "The frame's command, if that much is clear."),
)
