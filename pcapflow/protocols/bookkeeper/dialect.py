"""Find BookKeeper's frames in a stream of bytes."""

from typing import Final, final

from mypy_extensions import i64

from pcapflow.binary.numbers import NULL, u8, u32
from pcapflow.model.limits import MAX_FRAME_BYTES
from pcapflow.protocols.bookkeeper import v2, v3
from pcapflow.protocols.dialect import CLIENT, SERVER, Dialect

_HEAD_BYTES: Final = 5


@final
class _Bookkeeper(Dialect):
    def starts_at(self, data: bytes, at: i64, end: i64, expected: bool) -> bool:
        first: i64 = u8(data, at + 4)
        if first not in (v2.VERSION, v3.HEADER_TAG) or u32(data, at) > MAX_FRAME_BYTES:
            return False
        return v2.is_plausible(data, at, end, expected) if first == v2.VERSION else v3.is_plausible(data, at, end)

    def size_at(self, data: bytes, at: i64, end: i64) -> i64:
        if at + _HEAD_BYTES > end:
            return _HEAD_BYTES
        size, first = u32(data, at), u8(data, at + 4)
        return size + 4 if (first == v2.VERSION or v3.may_open(first)) and 4 <= size <= MAX_FRAME_BYTES else i64(0)

    def sender(self, data: bytes, at: i64, end: i64) -> i64:
        if at + 8 > end:
            return NULL
        size, first = u32(data, at), u8(data, at + 4)
        if first != v3.HEADER_TAG:
            return v2.sender(u8(data, at + 5), size) if first == v2.VERSION else NULL
        after_header: i64 = at + 6 + u8(data, at + 5)
        if after_header >= at + 4 + size:
            return CLIENT
        return NULL if after_header >= end else SERVER if u8(data, after_header) == v3.STATUS_TAG else CLIENT


BOOKKEEPER: Final[Dialect] = _Bookkeeper("bookkeeper")
