"""Version 2, which brokers speak by default: fixed fields, and no protobuf.

A frame has its length at 0, its version at 4, its opcode at 5 and its flags at 6. From 8 on, an add holds a master key
and an entry, a read holds the ids, and a reply holds a result code and the ids. A batch read adds a request id and
its limits. Its reply adds that id, and then each entry behind its size.
"""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from pcapflow.bookkeeper.entry import ENTRY_HEADER, stored_checksum
from pcapflow.columns.frames import Frames
from pcapflow.columns.rows import NULL
from pcapflow.columns.wire import Array, mix
from pcapflow.model.bookkeeper_tables import Flag, Operation, Status

VERSION = 2
ADD, READ, AUTH, BATCH_READ = 1, 2, 3, 7
MASTER_KEY = 20
_OPERATIONS = np.zeros(256, np.int64)
_OPERATIONS[[ADD, READ, AUTH, BATCH_READ]] = (
    Operation.ADD_ENTRY,
    Operation.READ_ENTRY,
    Operation.AUTH,
    Operation.BATCH_READ_ENTRY,
)
_RESULT_CODES = (0, 1, 2, 100, 101, 102, 103, 104, 105, 106, 107)  # in the order of `Status`
_STATUSES = np.full(256, Status.UNKNOWN)
_STATUSES[list(_RESULT_CODES)] = range(len(_RESULT_CODES))
# Sizes without the length prefix: a reply with no entry, and each kind of read without and with a master key.
BARE_REPLY = 24
_READ_SIZES, _BATCH_READ_SIZES = (20, 20 + MASTER_KEY), (40, 40 + MASTER_KEY)
# Where a batch read has its limit on entries, and where the entries of its reply start.
_MAX_COUNT_AT, BATCH_AT = 32, 36
_FLAGS = (Flag.FENCE | Flag.RECOVERY | Flag.HIGH_PRIORITY).value
# A ledger is rolled over long before this many entries.
_MAX_ENTRY_ID = 1 << 40


def is_request(opcode: int, size: int) -> bool | None:
    """No request has the size of a reply to the same operation."""
    return {ADD: size != BARE_REPLY, READ: size in _READ_SIZES, BATCH_READ: size in _BATCH_READ_SIZES}.get(opcode)


def is_plausible(data: bytes, start: int, size: int, expected: bool) -> bool:
    """Whether a frame starts here. Where BookKeeper is `expected`, fields that were not captured are taken on trust."""
    opcode = data[start + 5]
    try:
        if opcode == AUTH:
            return expected and size > 4 and data.startswith(b"\x0a", start + 8)
        if not is_request(opcode, size):
            if size < BARE_REPLY or data[start + 7]:
                return False
            result, ledger, entry = struct.unpack_from(">iqq", data, start + 8)
            sound = result in _RESULT_CODES
        elif opcode == ADD:
            if size < 4 + MASTER_KEY + ENTRY_HEADER:
                return False
            ledger, entry, confirmed, length = struct.unpack_from(">4q", data, start + 8 + MASTER_KEY)
            sound = -1 <= confirmed < entry and length >= 0
        else:
            (ledger, entry), sound = struct.unpack_from(">qq", data, start + 8), True
    except struct.error:
        return expected
    return bool(sound and ledger >= 0 and -1 <= entry < _MAX_ENTRY_ID)


def batch_entries(reply: bytes, size: int) -> Iterator[tuple[int, int]]:
    """The start and full size of each entry in a batch read's reply, which may be cut short of its `size`."""
    at = BATCH_AT + 4
    while at < len(reply) and 0 < (length := int.from_bytes(reply[at - 4 : at])) <= size - at:
        yield at, length
        at += length + 4


def _common(frames: Frames, ids: Array) -> tuple[Array, dict[str, Any]]:
    wire, end = frames.wire, frames.start + frames.captured
    opcode = wire.u8(frames.start + 5)
    known = (ids + 16 <= end) & (opcode != AUTH)
    ledger, entry, request_id = wire.words(">i8", ids, 3)
    ledger, entry = np.where(known, ledger, NULL), np.where(known, entry, NULL)
    # The id lies further into a reply than into its request. A snap length must hide it from both keys, or neither.
    request_id = np.where((opcode == BATCH_READ) & (frames.captured >= BATCH_AT), request_id, 0)
    return opcode, {
        "version": np.full(len(frames), VERSION),
        "operation": _OPERATIONS[opcode],
        "ledger": ledger,
        "entry": entry,
        "key": mix(frames.stream << 8 | opcode, ledger + (request_id << 32), entry),
    }


def requests(frames: Frames) -> dict[str, Any]:
    adds = frames.wire.u8(frames.start + 5) == ADD
    ids = frames.start + 8 + MASTER_KEY * adds
    opcode, columns = _common(frames, ids)
    checksum = stored_checksum(frames.wire, ids, np.where(adds, frames.start + frames.captured, 0))
    most = frames.wire.read(">i4", frames.start + _MAX_COUNT_AT)
    columns["entries"] = np.where((opcode == BATCH_READ) & (frames.captured >= BATCH_AT) & (most > 0), most, NULL)
    return columns | {"flags": frames.wire.u8(frames.start + 7) & _FLAGS, "checksum": checksum}


def replies(frames: Frames) -> dict[str, Any]:
    opcode, columns = _common(frames, frames.start + 12)
    status = _STATUSES[np.minimum(frames.wire.u32(frames.start + 8), 255)]
    columns["entries"] = np.full(len(frames), NULL)
    for row in np.flatnonzero((opcode == BATCH_READ) & (frames.captured == frames.size)).tolist():
        start, size = frames.start.item(row), frames.size.item(row)
        columns["entries"][row] = sum(1 for _ in batch_entries(frames.wire.data[start : start + size], size))
    return columns | {"status": np.select([opcode == AUTH, frames.captured < 12], [Status.EOK, -1], status)}
