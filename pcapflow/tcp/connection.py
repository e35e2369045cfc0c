"""The rules of TCP, applied to one connection a segment at a time."""

from pcapflow.capture.segments import ACK, FIN, RST, SYN
from pcapflow.model.limits import SILENCE_NS
from pcapflow.model.tcp_tables import Close, Event
from pcapflow.tcp.half import ORIGIN, Half, distance, following
from pcapflow.tcp.holes import give_up_holes, note_last_hole
from pcapflow.tcp.log import Log, Segment
from pcapflow.tcp.options import reports_duplicate
from pcapflow.tcp.reassembly import Span
from pcapflow.tcp.silences import Silences

# Without IP ids, a segment that fills a hole this soon was overtaken rather than sent again. Wireshark's figure.
_REORDER_NS = 3 * 10**6
# A copy from another interface can wait this long in a queue. The shortest retransmission timeout is 200 ms.
COPY_NS = 100 * 10**6
# Enough to show that a RST was not heeded. A connection that ignores one may go on for millions.
_EVENTS_AFTER_RST = 40
# Linux repeats a SYN about ten times at most.
_MAX_COOKIES = 10
# Keep-alive intervals are set in whole seconds.
_PROBE_INTERVAL_NS = 900 * 10**6

Endpoint = tuple[str, int]


class Connection:
    def __init__(self, stream: int, ends: tuple[Endpoint, Endpoint], log: Log) -> None:
        """`ends` and `halves` are indexed by side."""
        self.stream, self.ends, self._log = stream, ends, log
        self.halves = (Half(2 * stream, log), Half(2 * stream + 1, log))
        self.client_side: int | None = None
        self.copy_of: int | None = None
        self.established = self.replaced = False
        self.closed: tuple[Close, int] | None = None
        self.last_serial: int | None = None
        self.first_serial = self.first_ns = self.last_ns = 0
        self.duplicates = self.cut_bytes = self.cut_packets = 0
        self.silences = Silences(stream, log)
        self.reset = False
        self._events_after_rst = 0
        self._cookies: tuple[int, ...] = ()  # earlier answers to the SYN; the client may take up any
        self._first: tuple[Segment, bytes, bytes] | None = None  # a first packet that may be a keep-alive probe

    @property
    def missed_bytes(self) -> int:
        return self.halves[0].missed_bytes + self.halves[1].missed_bytes

    def holds_bytes(self) -> bool:
        return bool(self.halves[0].bytes.held_bytes or self.halves[1].bytes.held_bytes)

    def is_calm(self) -> bool:
        """Whether data in order can pass with nothing to note."""
        if self.silences.pending or self._events_after_rst or not self.established:
            return False
        return not any(
            half.resending
            or half.zero_window
            or half.fin
            or half.missing
            or (half.packets and half.bytes.next != half.high)
            for half in self.halves
        )

    def receive(self, segment: Segment, data: bytes, options: bytes) -> None:
        if self.last_serial is None:
            if self._first:
                self._take_first(_was_probe(self._first[0], segment))
            elif segment.flags == ACK and segment.length <= 1:
                # With no earlier sequence number to compare, only the next packet can tell.
                self._first = segment, data, options
                return
        self._take(segment, data, options)

    def _take_first(self, probe: bool) -> None:
        assert self._first
        (segment, data, options), self._first = self._first, None
        if probe:
            half = self.halves[segment.side]
            half.base, half.acked = following(segment.seq), ORIGIN
            # Its byte may be a real one that was sent again, so it is passed on, as Wireshark does.
            half.bytes.skip_to(ORIGIN - segment.length)
            half.bytes.add(Span(ORIGIN - segment.length, ORIGIN, data, segment.serial, segment.time_ns))
        self._take(segment, data, options)

    def _take(self, segment: Segment, data: bytes, options: bytes) -> None:
        half, peer = self.halves[segment.side], self.halves[1 - segment.side]
        flags = segment.flags
        offset = half.offset(following(segment.seq) if flags & SYN else segment.seq)
        if half.missing or peer.missing or half.bytes.held_bytes or peer.bytes.held_bytes:
            self.give_up_holes(segment.time_ns)
        if self._is_copy(half, segment, offset):
            self.duplicates += 1
            return
        half.packets += 1

        probe = offset == half.high - 1 and _is_probe(half, segment)
        repeat = probe or (offset < half.high and bool(segment.length or flags & FIN))
        if self.silences.pending:
            self.silences.await_answer(segment, peer, repeat)
        elif (gap := segment.time_ns - self.last_ns) > self.silences.longest_ns or gap >= SILENCE_NS:
            fresh = probe or not repeat
            if fresh and self._is_idle() and not _jumps(half, peer, segment, offset):
                self.silences.end(segment, offset, probe, self.last_serial, self.last_ns)
        if flags & RST:
            self._reset(segment)
        else:
            if self._events_after_rst:
                self._events_after_rst -= 1
                self._note(Event.AFTER_RST, segment)
            if flags & SYN:
                self._open(half, segment, offset)
            elif not self.established:
                self.established = True
                if flags & ACK and segment.ack in self._cookies:
                    peer.base = segment.ack
            if probe:
                self._note(Event.WINDOW_PROBE if peer.zero_window else Event.KEEPALIVE, segment)
            elif half.believes(offset):
                self._send(half, segment, offset, data)
            if flags & ACK:
                self._acknowledge(half, peer, segment, options)
            half.ttl, half.last_ns = segment.ttl, segment.time_ns
        self.last_serial, self.last_ns = segment.serial, segment.time_ns

    def give_up_holes(self, now_ns: int | None) -> None:
        for half, peer in (self.halves, self.halves[::-1]):
            give_up_holes(half, peer, now_ns, self._log)

    def finish(self, end_ns: int) -> None:
        if self._first:
            self._take_first(probe=False)
        self.give_up_holes(None)
        for half in self.halves:
            note_last_hole(half, self._log)
        self.silences.finish(
            self._is_idle() and not (self.closed or self.replaced), self.last_serial, self.last_ns, end_ns
        )

    def _is_copy(self, half: Half, segment: Segment, offset: int) -> bool:
        """Data seen before on another interface. Offloading may have cut it differently there."""
        if half.vantage is None or offset + segment.length > half.high:
            half.vantage = segment.vantage
        return (
            segment.vantage != half.vantage
            and segment.length > 0
            and half.bytes.has_seen(offset)
            and segment.time_ns - (half.last_ns or 0) < COPY_NS
        )

    def _open(self, half: Half, segment: Segment, offset: int) -> None:
        answers = bool(segment.flags & ACK)
        self._note(Event.SYN_ACK if answers else Event.SYN, segment)
        if self.client_side is None:
            self.client_side = segment.side ^ answers
        if not half.syn:
            half.syn = True
            if half.acked is None:
                half.flight.append((offset, segment.serial, segment.time_ns))
            if half.bytes.next is None:
                half.bytes.skip_to(offset)
        elif offset != ORIGIN and not self.established:
            # A listener that uses SYN cookies answers each SYN with another sequence number.
            self._cookies = (*self._cookies[-_MAX_COOKIES:], half.seq(ORIGIN))
            half.base = following(segment.seq)

    def _send(self, half: Half, segment: Segment, offset: int, data: bytes) -> None:
        if segment.flags & SYN and not segment.length:
            return
        end = offset + segment.length
        if segment.length:
            half.segments += 1
            if offset < half.high:
                self._note_old_data(half, segment, offset)
            if len(data) < segment.length:
                self.cut_packets += 1
                self.cut_bytes += segment.length - len(data)
            half.bytes.add(Span(offset, end, data, segment.serial, segment.time_ns))
        if segment.flags & FIN:
            self._note(Event.FIN, segment)
            self._close(Close.FIN, segment)
            half.fin = end
            end += 1
        if end > half.high:
            if offset > half.high == half.bytes.next:
                half.jump = half.high, segment.serial, segment.time_ns
            half.high, half.high_id, half.high_ns = end, segment.ip_id, segment.time_ns
            # With no acknowledgements in the capture, only newer data shows that the sender got on.
            half.resending = half.resending and half.acked is not None
            if end > offset and half.flight_room() > 0:
                half.flight.append((end, segment.serial, segment.time_ns))

    def _note_old_data(self, half: Half, segment: Segment, offset: int) -> None:
        if not half.bytes.has_seen(offset):
            if offset < (half.acked or 0):
                return
            # Either the first copy was lost before the capture point, or this one was overtaken.
            if _was_overtaken(half, segment):
                self._note(Event.REORDERED, segment)
                return
        self._note(Event.RETRANSMISSION, segment, half, half.bytes.has_seen(offset))
        half.resending = half.acked is None or half.high > half.acked

    def _acknowledge(self, half: Half, peer: Half, segment: Segment, options: bytes) -> None:
        if (segment.window == 0) != half.zero_window and not segment.flags & (SYN | FIN):
            half.zero_window = not half.zero_window
            self._note(Event.ZERO_WINDOW if half.zero_window else Event.WINDOW_OPEN, segment)
        if options and reports_duplicate(options, segment.ack):
            self._note(Event.DSACK, segment)
        offset = peer.offset(segment.ack)
        if (peer.acked is not None and offset <= peer.acked) or not peer.believes(offset):
            return
        if peer.resending and (peer.acked is not None or offset > ORIGIN):
            peer.resending = False
            self._note(Event.RECOVERED, segment, peer)
        elif peer.flight and peer.flight[0][0] <= offset:
            half.took_to_acknowledge(segment.time_ns - peer.flight[0][2])
        if peer.fin is not None and offset > peer.fin and not peer.fin_acked:
            peer.fin_acked = True
            self._note(Event.FIN_ACKED, segment)
        peer.acknowledge(offset)
        self._log.acks.append((peer.id, offset, segment.serial, segment.time_ns))

        order = peer.bytes
        if order.next is None:
            _start_bytes(peer, offset)
        if order.next is not None and order.next < peer.data_end(offset):
            peer.missing.append((offset, segment.serial, segment.time_ns))

    def _reset(self, segment: Segment) -> None:
        self._note(Event.RST, segment)
        self._close(Close.RST, segment)
        if not self.reset:
            self.reset, self._events_after_rst = True, _EVENTS_AFTER_RST

    def _close(self, how: Close, segment: Segment) -> None:
        self.closed = self.closed or (how, segment.time_ns)

    def _is_idle(self) -> bool:
        if self.reset or all(half.fin for half in self.halves) or any(half.awaits_ack() for half in self.halves):
            return False
        return self.established or self.last_serial is None

    def _note(self, kind: Event, segment: Segment, waiting: Half | None = None, again: bool | None = None) -> None:
        heard = self.halves[1 - segment.side].last_ns
        _, first_serial, first_ns = waiting.flight[0] if waiting and waiting.flight else (None, None, None)
        self._log.events.add(
            serial=segment.serial,
            time_ns=segment.time_ns,
            stream=self.stream,
            from_client=segment.side,
            kind=kind,
            seq=segment.seq,
            length=segment.length,
            flags=segment.flags,
            ttl=segment.ttl,
            usual_ttl=self.halves[segment.side].ttl,
            quiet_s=None if heard is None else (segment.time_ns - heard) / 1e9,
            first_serial=first_serial,
            first_ns=first_ns,
            seen_before=again,
        )


def _is_probe(half: Half, segment: Segment) -> bool:
    """For a segment just before the next sequence number. A probe carries no data, or one byte of rubbish."""
    if segment.flags & (SYN | FIN | RST) or half.fin:
        return False
    return not segment.length or (segment.length == 1 and (half.acked or 0) >= half.high)


def _was_overtaken(half: Half, segment: Segment) -> bool:
    """Whether it left before the packet that went furthest. IP ids count up, and wrap at 16 bits."""
    if segment.ip_id and half.high_id and segment.ip_id != half.high_id:
        return segment.ip_id - half.high_id & 0x8000 != 0
    return segment.time_ns - half.high_ns < _REORDER_NS


def _start_bytes(half: Half, acked: int) -> None:
    """In a capture that starts late, an acknowledgement shows that nothing earlier will turn up."""
    held = half.bytes.first_held()
    if held and held.offset <= acked:
        half.bytes.skip_to(held.offset)
    elif not held and half.packets and acked == half.high:
        half.bytes.skip_to(acked)


def _jumps(half: Half, peer: Half, segment: Segment, offset: int) -> bool:
    """A jump in either side's numbers shows that the connection was busy and the capture blind."""
    if segment.flags & RST:
        return False
    return offset > half.high + 1 or bool(
        peer.packets and segment.flags & ACK and peer.offset(segment.ack) > peer.high + 1
    )


def _was_probe(first: Segment, second: Segment) -> bool:
    """A keep-alive probe stands one before the next sequence number, is repeated unchanged, or draws a RST."""
    if second.side != first.side:
        if second.flags & RST:
            return second.seq == first.ack
        # Against a closed window it was a window probe.
        return bool(
            second.flags & ACK and not second.flags & SYN and second.window and distance(second.ack, first.seq) == 1
        )
    if distance(second.seq, first.seq) == 1:
        return True
    unchanged = all(
        getattr(first, name) == getattr(second, name) for name in ("seq", "ack", "flags", "length", "window")
    )
    return unchanged and second.time_ns - first.time_ns >= _PROBE_INTERVAL_NS
