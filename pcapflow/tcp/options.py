"""What TCP options say."""

import struct

from pcapflow.tcp.half import distance

_SACK = 5


def reports_duplicate(options: bytes, ack: int) -> bool:
    """RFC 2883: the first SACK block lies below the acknowledgement, or inside the second block."""
    at = 0
    while at + 1 < len(options) and options[at]:
        size = 1 if options[at] == 1 else max(2, options[at + 1])
        if options[at] == _SACK and 10 <= size <= len(options) - at:
            left, right, *rest = struct.unpack_from(f">{(size - 2) // 8 * 2}I", options, at + 2)
            inside = bool(rest) and distance(left, rest[0]) >= 0 and distance(rest[1], right) >= 0
            return inside or bool(distance(right, ack) <= 0)
        at += size
    return False
