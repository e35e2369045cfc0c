"""A sample of the packets, each with every place and time at which the file has it."""

from typing import Final, final

from mypy_extensions import i64

from pcapflow.binary.numbers import NULL, mix, u8, u16, u32
from pcapflow.capture.records import Record
from pcapflow.engine.segment import Segment
from pcapflow.engine.tcp.options import sender_clock, timestamps

_MOST_SAMPLED: Final = 1 << 14
_MOST_COPIES: Final = 4
_ETHERNET: Final = 1
_COOKED: Final = 113
_COOKED2: Final = 276
_OUTGOING: Final = 4


@final
class View:
    """The packets from one host to another, as one place sees them."""

    def __init__(self, record: Record, segment: Segment) -> None:
        source, target = segment.endpoints()
        self.source, self.target = source[0], target[0]
        self.ttl: int = segment.ttl
        self.interface: int = record.interface
        self.macs: frozenset[bytes] = frozenset()
        self.is_cooked = record.link_type in (_COOKED, _COOKED2)
        self.is_outgoing = _link_mark(record) == _OUTGOING and self.is_cooked
        if record.link_type == _ETHERNET:
            at = record.start
            self.macs = frozenset([record.data[at : at + 6], record.data[at + 6 : at + 12]])


@final
class Copies:
    def __init__(self) -> None:
        self.sample: dict[int, list[tuple[View, int]]] = {}  # by `likeness`
        self._views: dict[int, View] = {}
        self._mask: i64 = 0

    def take(self, record: Record, segment: Segment) -> None:
        key: i64 = likeness(segment)
        if key & self._mask:
            return
        copies = self.sample.setdefault(key, [])
        if len(copies) < _MOST_COPIES:
            copies.append((self.view(record, segment), segment.time_ns))
        if len(self.sample) > _MOST_SAMPLED:
            self._mask = self._mask << 1 | 1
            self.sample = {other: own for other, own in self.sample.items() if not other & self._mask}

    def view(self, record: Record, segment: Segment) -> View:
        place: i64 = mix(mix(record.interface << 8 | segment.ttl, _link_mark(record)), record.link_type)
        key: int = mix(mix(segment.host(False), segment.host(True)), place)
        view = self._views.get(key)
        if view is None:
            view = self._views[key] = View(record, segment)
        return view


def likeness(s: Segment) -> i64:
    """A hash of what neither a router nor a NAT changes. Some firewalls change sequence numbers."""
    has_stamps = sender_clock(s) != NULL
    numbers: i64 = 0 if has_stamps and s.ip_id else s.seq << 30 ^ s.ack
    control: i64 = (s.length & 0x7FFFFF) << 38 | s.flags << 32 | s.window << 16 | s.ip_id
    return mix(mix(numbers, timestamps(s) if has_stamps else i64(0)), control)


def _link_mark(record: Record) -> i64:
    """Of a packet that holds TCP, and so its whole link header."""
    data, at = record.data, record.start
    if record.link_type == _ETHERNET:
        return mix(u32(data, at) << 16 | u16(data, at + 4), u32(data, at + 6) << 16 | u16(data, at + 10))
    return u16(data, at) if record.link_type == _COOKED else u8(data, at + 10) if record.link_type == _COOKED2 else 0
