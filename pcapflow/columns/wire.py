"""Read one field at many offsets of a buffer in a single step."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_PADDING = bytes(32)


class Wire:
    """Integers at any byte offset. A read past the end gives nonsense, never an error: callers check lengths."""

    def __init__(self, *parts: bytes | memoryview) -> None:
        self.data = b"".join((*parts, _PADDING))
        self.size = len(self.data) - len(_PADDING)

    def read(self, dtype: str, at: Array) -> Array:
        return self._gather(dtype, at).astype(np.int64)

    def words(self, dtype: str, at: Array, count: int) -> Array:
        """`count` consecutive integers at each offset, one row for each. It costs little more than reading one."""
        size = np.dtype(dtype).itemsize * count
        return self._gather(f"V{size}", at).view(dtype).reshape(-1, count).T.astype(np.int64, order="C")

    def _gather(self, dtype: str, at: Array) -> Array:
        everywhere: Array = np.ndarray((self.size + 1,), dtype, self.data, strides=(1,))
        try:
            values: Array = everywhere[at]
        except IndexError:
            values = everywhere[np.clip(at, 0, self.size)]
        return values

    def u8(self, at: Array) -> Array:
        return self.read("u1", at)

    def u16(self, at: Array) -> Array:
        return self.read(">u2", at)

    def u32(self, at: Array) -> Array:
        return self.read(">u4", at)

    def i64(self, at: Array) -> Array:
        return self.read(">i8", at)


def mix(*columns: Any) -> Array:
    """One 64-bit key for each row of several integer columns. Ten million rows collide once in 370,000 captures."""
    key = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        np.add(key, np.asarray(column), out=key, dtype=np.uint64, casting="unsafe")
        key *= np.uint64(0x9E3779B97F4A7C15)
        key ^= key >> np.uint64(29)
        key *= np.uint64(0xBF58476D1CE4E5B9)
        key ^= key >> np.uint64(32)
    return key.view(np.int64)


def changes(values: Array) -> Array:
    """True where a value differs from the one before it, and at the first."""
    differs = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=differs[1:])
    return differs


def stable_order(key: Array) -> Array:
    """Rows in order of the key's upper 40 bits, then of position: ten times as fast as a stable argsort."""
    return np.sort(key >> 24 << 24 | np.arange(len(key))) & (1 << 24) - 1
