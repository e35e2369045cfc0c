"""The table that ZooKeeper's frames fill."""

from enum import IntEnum, auto

from pcapflow.model.schema import FROM_CLIENT, Column, link, table


class SessionFrame(IntEnum):
    OTHER = 0  # any other request or reply
    CONNECT = auto()
    PING = auto()
    WATCH = auto()  # the server tells of a change, unasked
    CLOSE = auto()  # the client ends its session
    EXPIRED = auto()  # the server says that the session is gone


ZOOKEEPER_FRAMES = table(
    "zookeeper_frames",
    "One row a frame between ZooKeeper and a client.",
    FROM_CLIENT,
    Column("kind", SessionFrame, "What it means for the session."),
    Column("session", "Int64", "For CONNECT: the session's id. A client that asks for a new one sends 0."),
    Column("timeout_ms", "Int32", "For CONNECT: the session timeout asked for, or granted."),
    link("reply", "zookeeper_frames", "For a request: its reply."),
)
