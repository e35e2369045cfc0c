"""What TCP options say."""

from typing import Final

from mypy_extensions import i64

from pcapflow.binary.numbers import NULL, s64, u8, u32
from pcapflow.engine.segment import Segment
from pcapflow.engine.tcp.half import distance

_NO_OPERATION: Final = 1
_SACK: Final = 5
_PLAIN_HEADER: Final = 20
# How the options of most packets open: two bytes of padding, then the timestamps' kind and size.
_ONLY_STAMPS: Final = 0x0101080A


def timestamps(segment: Segment) -> i64:
    """The bytes where Linux puts them, or 0 if the header is too short or was cut."""
    at: i64 = segment.tcp + _PLAIN_HEADER + 4
    return s64(segment.data, at) if at + 8 <= segment.options_end else i64(0)


def sender_clock(segment: Segment) -> i64:
    """The sender's timestamp, where the options open as they usually do after a SYN; or NULL."""
    at: i64 = segment.tcp + _PLAIN_HEADER
    options: i64 = s64(segment.data, at) if at + 12 <= segment.options_end else i64(0)
    return options & 0xFFFFFFFF if options >> 32 == _ONLY_STAMPS else NULL


def reports_duplicate(segment: Segment) -> bool:
    """RFC 2883: the first SACK block lies below the acknowledgement, or inside the second block."""
    data, end = segment.data, segment.options_end
    at: i64 = segment.tcp + _PLAIN_HEADER
    if end - at == 12 and u32(data, at) == _ONLY_STAMPS:
        return False
    while at + 1 < end and u8(data, at):
        size: i64 = i64(1) if u8(data, at) == _NO_OPERATION else max(u8(data, at + 1), 2)
        if u8(data, at) == _SACK and 10 <= size <= end - at:
            left, right = u32(data, at + 2), u32(data, at + 6)
            inside = size >= 18 and distance(left, u32(data, at + 10)) >= 0 and distance(u32(data, at + 14), right) >= 0
            return inside or distance(right, segment.ack) <= 0
        at += size
    return False
