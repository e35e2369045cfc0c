"""Put one half's bytes in order. Where copies overlap, the first one wins."""

import heapq
from typing import NamedTuple

from pcapflow.tcp.log import Log
from pcapflow.tcp.output import Piece

# What a waiting segment costs beside its bytes.
_OVERHEAD_BYTES = 200


class Span(NamedTuple):
    offset: int
    end: int
    data: bytes  # shorter than the span where a snap length cut it
    serial: int
    time_ns: int


class Reassembler:
    __slots__ = ("_half", "_held", "_log", "_order", "held_bytes", "next", "start")

    def __init__(self, half: int, log: Log) -> None:
        self._half, self._log = half, log
        self._held: dict[int, Span] = {}
        self._order: list[int] = []
        self.held_bytes = 0
        # Unknown in a capture that starts late, until it is clear that nothing earlier will turn up.
        self.start: int | None = None
        self.next: int | None = None

    def first_held(self) -> Span | None:
        return self._held[self._order[0]] if self._order else None

    def has_seen(self, offset: int) -> bool:
        return offset in self._held or (self.next is not None and offset < self.next)

    def add(self, span: Span) -> None:
        if self.next is not None and span.offset <= self.next:
            self._deliver(span, span)
            if self._order:
                self._drain(span)
            return
        if earlier := self._held.get(span.offset):
            if span.end <= earlier.end:
                return
            self._charge(-len(earlier.data) - _OVERHEAD_BYTES)
            span = span._replace(data=earlier.data + span.data[len(earlier.data) :])
        else:
            heapq.heappush(self._order, span.offset)
        self._held[span.offset] = span
        self._charge(len(span.data) + _OVERHEAD_BYTES)

    def add_run(self, offset: int, data: bytes) -> None:
        """Whole segments that start at `next`. The caller marks their packets."""
        self._log.pieces.append(Piece(self._half, offset, data))
        self.next = offset + len(data)

    def skip_to(self, offset: int) -> None:
        """Stop waiting for anything before `offset`."""
        if self.start is None:
            self.start = offset
        self.next = offset
        self._drain(None)

    def _drain(self, filler: Span | None) -> None:
        while self._order and self.next is not None and self._order[0] <= self.next:
            span = self._held.pop(heapq.heappop(self._order))
            self._charge(-len(span.data) - _OVERHEAD_BYTES)
            if filler is None or span.serial > filler.serial:
                filler = span
            self._deliver(span, filler)

    def _deliver(self, span: Span, completed_by: Span) -> None:
        assert self.next is not None
        if span.end > self.next:
            if data := span.data[self.next - span.offset :]:
                self._log.pieces.append(Piece(self._half, self.next, data, self.next + len(data) < span.end))
            self._log.carriers.append((self._half, span.end, completed_by.serial, completed_by.time_ns))
            self.next = span.end

    def _charge(self, size: int) -> None:
        self.held_bytes += size
        self._log.held_bytes += size
