"""Put one half's bytes in order. Where copies overlap, the first one wins."""

import heapq
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from pcapflow.binary.numbers import NULL
from pcapflow.engine.tcp.log import Log

# What a waiting segment costs beside its bytes.
_OVERHEAD_BYTES: Final = 200


@final
@mypyc_attr(acyclic=True, free_list_len=1)
class Span:
    """The bytes of a half from `offset` to `end`. Those that were captured are `data[at:until]`."""

    def __init__(self, offset: i64, end: i64, data: bytes, at: i64, until: i64, serial: i64, time_ns: i64) -> None:
        self.offset: i64 = offset
        self.end: i64 = end
        self.data = data
        self.at: i64 = at
        self.until: i64 = until
        self.serial: i64 = serial  # the packet with which all bytes up to `end` were there
        self.time_ns: i64 = time_ns
        self.turn: i64 = serial  # its place in the conversation, among the spans of both halves
        self.next_ready: Span | None = None  # among those that are ready

    def is_cut(self) -> bool:
        return self.until - self.at < self.end - self.offset

    def detach(self) -> None:
        """Take its bytes out of the block, which it would otherwise keep alive."""
        self.data = self.data[self.at : self.until]
        self.at, self.until = 0, len(self.data)


@final
@mypyc_attr(acyclic=True)
class Reassembler:
    def __init__(self, log: Log) -> None:
        # The spans that are in order and not yet passed on. A list would cost two allocations a packet.
        self.first_ready: Span | None = None
        self.last_ready: Span | None = None
        self.ready_spans: i64 = 0
        self.held_bytes: i64 = 0
        # Unknown in a capture that starts late, until it is clear that nothing earlier will turn up.
        self.start: i64 = NULL
        self.next: i64 = NULL
        self._log = log
        self._held: dict[int, Span] = {}
        self._order: list[int] = []

    def first_held(self) -> Span | None:
        return self._held[self._order[0]] if self.held_bytes else None

    def has_seen(self, offset: i64) -> bool:
        return offset < self.next or offset in self._held

    def add(self, span: Span) -> None:
        if span.offset <= self.next:
            self._deliver(span)
            if self.held_bytes:
                self._drain(span.serial, span.time_ns)
            return
        span.detach()
        earlier = self._held.get(span.offset)
        if earlier is None:
            heapq.heappush(self._order, span.offset)
        elif span.end <= earlier.end:
            return
        else:
            self._charge(-earlier.until - _OVERHEAD_BYTES)
            span.data = earlier.data + span.data[earlier.until :]
            span.until = len(span.data)
        self._held[span.offset] = span
        self._charge(span.until + _OVERHEAD_BYTES)

    def make_ready(self, span: Span) -> None:
        if self.last_ready is None:
            self.first_ready = span
        else:
            self.last_ready.next_ready = span
        self.last_ready = span
        self.ready_spans += 1

    def pop_ready(self, first: Span) -> None:
        self.first_ready, first.next_ready = first.next_ready, None
        self.ready_spans -= 1
        if not self.ready_spans:
            self.last_ready = None

    def skip_to(self, offset: i64) -> None:
        """Stop waiting for anything before `offset`."""
        if self.start == NULL:
            self.start = offset
        self.next = offset
        self._drain(0, 0)

    def _drain(self, serial: i64, time_ns: i64) -> None:
        """Held bytes count as having come with the packet that filled the hole before them."""
        while self.held_bytes and self._order[0] <= self.next:
            span = self._held.pop(heapq.heappop(self._order))
            self._charge(-span.until - _OVERHEAD_BYTES)
            if span.serial > serial:
                serial, time_ns = span.serial, span.time_ns
            span.serial, span.time_ns, span.turn = serial, time_ns, serial
            self._deliver(span)

    def _deliver(self, span: Span) -> None:
        if span.end > self.next:
            span.at = min(span.at + self.next - span.offset, span.until)
            span.offset, self.next = self.next, span.end
            self.make_ready(span)

    def _charge(self, size: i64) -> None:
        self.held_bytes += size
        self._log.held_bytes += size
