"""How to find a protocol's frames in a stream of bytes."""

from typing import Final

from mypy_extensions import i64

from pcapflow.binary.numbers import NULL, u8
from pcapflow.model.limits import MAX_FRAME_BYTES

# No dialect needs more than this to recognise a frame's start.
SIGNATURE_BYTES: Final = 64
# Who sends a frame. NULL if either side may.
CLIENT: Final[i64] = 1
SERVER: Final[i64] = 0
_SHORTEST_SIGNATURE: Final = 8


class Dialect:
    """Each frame starts with four bytes that count the rest. The methods see `data` up to `end`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def starts_at(self, data: bytes, at: i64, end: i64, expected: bool) -> bool:
        """Whether a frame surely starts here. Where the protocol is `expected`, less will do."""
        raise NotImplementedError

    def size_at(self, data: bytes, at: i64, end: i64) -> i64:
        """Where a frame is due: its size, or how many bytes it takes to tell, or 0 if it is no frame."""
        raise NotImplementedError

    def sender(self, data: bytes, at: i64, end: i64) -> i64:
        raise NotImplementedError

    def opens(self, data: bytes, at: i64, end: i64, expected: bool) -> bool:
        return at + _SHORTEST_SIGNATURE <= end and self.starts_at(data, at, end, expected)

    def find(self, data: bytes, at: i64, end: i64, expected: bool) -> i64:
        """The first place from `at` on where a frame starts, or NULL."""
        while at + _SHORTEST_SIGNATURE <= end:
            if u8(data, at) <= MAX_FRAME_BYTES >> 24 and self.starts_at(data, at, end, expected):
                return at
            at += 1
        return NULL
