"""Find Pulsar's frames in a stream of bytes."""

import re
import struct

from pcapflow.columns.frames import Dialect
from pcapflow.model.limits import MAX_FRAME_BYTES
from pcapflow.pulsar.commands import NAMES, WITH_ENTRY, sent_by_client

_HEAD = struct.Struct(">IIH").unpack_from
# The first two bytes of the commands that nothing follows.
_BARE = frozenset(0x0800 | number for number in NAMES if number not in WITH_ENTRY)
# In every client a command opens with its type, then the tag of the field with the same number. That holds for
# types newer than our schema too, so this has all that fit in one byte.
_TYPES = range(1, 128)
_OPENING = re.compile(
    b"\x08(?:%s)"
    % b"|".join(re.escape(bytes([n, n << 3 | 2] if n < 16 else [n, n << 3 & 0x7F | 0x82, n >> 4])) for n in _TYPES)
)


def _find(data: bytes, at: int, expected: bool) -> int | None:
    """The two sizes and the body's own length must all agree, so chance matches are out of the question."""
    for match in _OPENING.finditer(data, at + 8):
        start = match.start() - 8
        total, command, _ = _HEAD(data, start)
        has_entry = data[start + 9] in WITH_ENTRY
        sizes_agree = command + 8 <= total <= MAX_FRAME_BYTES if has_entry else total == command + 4
        if sizes_agree and _is_sized(data, match.end(), command - len(match[0])):
            return start
    return None


def _is_sized(data: bytes, at: int, room: int) -> bool:
    """Whether the `room` bytes from `at` on open with a varint that counts the rest of them."""
    return any(data.startswith(_varint(room - size, size), at) for size in range(1, min(room, 4) + 1))


def _varint(value: int, size: int) -> bytes:
    """`value` in `size` bytes; bytes that are no varint if it does not fit."""
    return bytes(value >> 7 * n & 0x7F | (0x80 if value >> 7 * (n + 1) or n < size - 1 else 0) for n in range(size))


def _walk(data: bytes, at: int, starts: list[int]) -> tuple[int, int]:
    end = len(data)
    while at + 10 <= end:
        total, command, opening = _HEAD(data, at)
        # A damaged length must not swallow the frames behind it.
        if not 6 <= command + 4 <= total <= MAX_FRAME_BYTES or (total != command + 4 and opening in _BARE):
            return at, 0
        if at + total + 4 > end:
            return at, total + 4
        starts.append(at)
        at += total + 4
    return at, 10


def _from_client(data: bytes, at: int) -> bool | None:
    opening = data[at + 8 : at + 10]
    return sent_by_client(opening[1]) if len(opening) == 2 and opening[0] == 8 else None


PULSAR = Dialect("pulsar", _find, _walk, _from_client)
