"""Find BookKeeper's frames in a stream of bytes."""

import re
import struct

from pcapflow.bookkeeper import v2, v3
from pcapflow.columns.frames import Dialect
from pcapflow.model.limits import MAX_FRAME_BYTES

_HEAD = struct.Struct(">IB").unpack_from
# Version 2: version, opcode and flags. Version 3: a header with version, operation and transaction id.
_OPENING = re.compile(rb"\x02[\x01\x02\x03\x07]\x00[\x00-\x07]|\x0a[\x06-\x11]\x08\x03\x10[\x01-\x0c]\x18")
# Version 3 allows any field order: these are the first bytes of the tags that a request or a reply can have.
_FIRST_BYTES = frozenset((v2.VERSION, v3.HEADER_TAG, v3.STATUS_TAG, 0xC2, *range(0xA2, 0xE3, 8)))
# Half of all frames are version 2's replies to adds. They have one size, so a row of them is passed in one step.
_BARE_REPLY_BYTES = 4 + v2.BARE_REPLY
_BARE_REPLIES = re.compile(rb"(?:\x00\x00\x00\x18\x02.{23})++", re.DOTALL)


def _find(data: bytes, at: int, expected: bool) -> int | None:
    for match in _OPENING.finditer(data, at + 4):
        start = match.start() - 4
        size, first = _HEAD(data, start)
        if size <= MAX_FRAME_BYTES and (
            size >= data[start + 5] + 2 if first == v3.HEADER_TAG else v2.is_plausible(data, start, size, expected)
        ):
            return start
    return None


def _walk(data: bytes, at: int, starts: list[int]) -> tuple[int, int]:
    end = len(data)
    if replies := _BARE_REPLIES.match(data, at):
        starts += range(at, replies.end(), _BARE_REPLY_BYTES)
        at = replies.end()
    while at + 5 <= end:
        size, first = _HEAD(data, at)
        if first not in _FIRST_BYTES or not 4 <= size <= MAX_FRAME_BYTES:
            return at, 0
        if at + size + 4 > end:
            return at, size + 4
        starts.append(at)
        at += size + 4
    return at, 5


def _from_client(data: bytes, at: int) -> bool | None:
    if len(data) < at + 8:
        return None
    size, first = _HEAD(data, at)
    if first != v3.HEADER_TAG:
        return v2.is_request(data[at + 5], size) if first == v2.VERSION else None
    after_header = at + 6 + data[at + 5]
    if after_header >= at + 4 + size:
        return True
    return None if after_header >= len(data) else data[after_header] != v3.STATUS_TAG


BOOKKEEPER = Dialect("bookkeeper", _find, _walk, _from_client)
