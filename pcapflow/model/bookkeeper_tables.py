"""The tables that BookKeeper's frames fill. Version 2 is given version 3's names."""

from enum import IntEnum, IntFlag, auto

from pcapflow.model.schema import TCP_ACK, Column, link, table


class Operation(IntEnum):
    """Numbered as in version 3."""

    UNKNOWN = 0
    READ_ENTRY = auto()
    ADD_ENTRY = auto()
    RANGE_READ_ENTRY = auto()
    RANGE_ADD_ENTRY = auto()
    AUTH = auto()
    WRITE_LAC = auto()
    READ_LAC = auto()
    GET_BOOKIE_INFO = auto()
    START_TLS = auto()
    FORCE_LEDGER = auto()
    GET_LIST_OF_ENTRIES_OF_LEDGER = auto()
    BATCH_READ_ENTRY = auto()


READS = (Operation.READ_ENTRY.name, Operation.BATCH_READ_ENTRY.name)


class Status(IntEnum):
    EOK = 0
    ENOLEDGER = auto()
    ENOENTRY = auto()
    EBADREQ = auto()
    EIO = auto()
    EUA = auto()
    EBADVERSION = auto()
    EFENCED = auto()
    EREADONLY = auto()
    ETOOMANYREQUESTS = auto()
    EUNKNOWNLEDGERSTATE = auto()
    UNKNOWN = auto()


class Flag(IntFlag):
    """The first three are version 2's own bits."""

    FENCE = 1
    RECOVERY = 2
    HIGH_PRIORITY = 4
    LONG_POLL = 8


_COMMON = (
    Column("version", "int8", "2 or 3."),
    Column("operation", Operation, "What is asked."),
    Column("ledger", "Int64", "Null where the operation has none, or the snap length cut it off."),
    Column("entry", "Int64", "-1 asks for the last entry."),
    Column("key", "int64", "The same in a request and its reply: a hash of what the client pairs them by."),
)

BOOKIE_REQUESTS = table(
    "bookie_requests",
    "One row a request to a bookie.",
    *_COMMON,
    Column("entries", "Int32", "For a batch read: the most that it asks for, from `entry` on. Null for no limit."),
    Column("flags", "uint8", "1 fence, 2 recovery, 4 high priority, 8 long poll."),
    Column("size", "int32", "Bytes in the frame."),
    Column("checksum", "Int32", "For an add that stores a SEND: that SEND's checksum."),
    TCP_ACK,
    link("reply", "bookie_replies", "Its reply."),
)

BOOKIE_REPLIES = table(
    "bookie_replies",
    "One row a bookie's reply.",
    *_COMMON,
    Column("entries", "Int32", "For a batch read: how many it holds, from `entry` on. Null if it was cut."),
    Column("status", Status, "The result."),
)
