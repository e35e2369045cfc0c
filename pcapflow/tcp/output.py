"""What TCP hands upward for each block: bytes in order, and which packets carried and acknowledged them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pcapflow.columns.batch import Batch
from pcapflow.columns.wire import Array

# A half's number and an offset share one integer, which leaves 4 TiB for each half.
_OFFSET_BITS = 42


class Piece(NamedTuple):
    """Bytes of one half. Where they do not start at the end of its last piece, the capture has a hole."""

    half: int  # twice the stream, plus the side
    offset: int
    data: bytes
    cut: bool = False  # a snap length cut off what follows


def place(half: Array, offset: Array) -> Array:
    return (half << _OFFSET_BITS) + (offset & (1 << _OFFSET_BITS) - 1)


def half_of(places: Array) -> Array:
    return places >> _OFFSET_BITS


@dataclass
class Marks(Batch):
    """Packets, each at the place in a half that it reached, in order of place."""

    place: Array
    serial: Array
    time_ns: Array

    @classmethod
    def of(cls, rows: Array) -> "Marks":
        """From rows of half, offset, serial and time."""
        marks = cls(place(rows[:, 0], rows[:, 1]), rows[:, 2], rows[:, 3])
        return marks.take(np.argsort(marks.place, kind="stable"))

    def merged(self, other: "Marks") -> "Marks":
        marks = self.followed_by(other)
        return marks.take(np.argsort(marks.place, kind="stable"))

    def reaching(self, places: Array) -> tuple[Array, Array]:
        """For each place: the row of the first packet that reached it, and whether there is one."""
        if not len(self):
            return np.zeros(len(places), np.int64), np.zeros(len(places), bool)
        rows = np.minimum(np.searchsorted(self.place, places), len(self) - 1)
        found = self.place[rows]
        return rows, (found >= places) & (half_of(found) == half_of(places))


@dataclass
class Delivery:
    pieces: list[Piece]
    carriers: Marks  # the packet with which the bytes up to an offset were complete
    acks: Marks  # the packet that acknowledged them
    silences: list[tuple[int, int, int]] = field(default_factory=list)  # that data ended: stream, serial, nanoseconds
