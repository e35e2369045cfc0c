"""Many stretches of one buffer, which can be joined without making an object of each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pcapflow.columns.wire import Array, Wire

# With fewer slices, or larger ones on average, `bytes.join` is faster.
_MANY, _SMALL_BYTES = 200, 2048


@dataclass
class Slices:
    wire: Wire
    start: Array
    end: Array

    def __len__(self) -> int:
        return len(self.start)

    def __iter__(self) -> Iterator[bytes]:
        data = self.wire.data
        return iter([data[a:b] for a, b in zip(self.start.tolist(), self.end.tolist(), strict=True)])

    def joined(self, terminator: bytes = b"") -> bytes:
        """Each slice in turn, followed by `terminator`."""
        sizes = np.maximum(np.minimum(self.end, len(self.wire.data)) - self.start, 0)
        if len(self) < _MANY or sizes.mean() > _SMALL_BYTES:
            return terminator.join([*self, b""])
        ends = np.cumsum(sizes + len(terminator)) - len(terminator)
        whole = bytearray(ends.item(-1) + len(terminator))
        # NumPy copies items of one width. Two of the same power of two, one from each end, cover any slice.
        bits = np.frexp(sizes)[1]
        for power in np.flatnonzero(np.bincount(bits)[1:]).tolist():
            width, rows = 1 << power, np.flatnonzero(bits == power + 1)
            source, target = _items(self.wire.data, width), _items(whole, width)
            start, size, end = self.start[rows], sizes[rows], ends[rows]
            target[end - size] = source[start]
            target[end - width] = source[start + size - width]
        if terminator:
            _items(whole, len(terminator))[ends] = np.void(terminator)
        return bytes(whole)


def _items(buffer: bytes | bytearray, width: int) -> Array:
    """The `width` bytes at every offset."""
    return np.ndarray((len(buffer) - width + 1,), f"V{width}", buffer, strides=(1,))
