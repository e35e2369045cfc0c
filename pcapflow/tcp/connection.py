"""The rules of TCP, applied to one connection a segment at a time."""

import bisect
import struct
from typing import Any

from pcapflow.capture.segments import ACK, FIN, RST, SYN
from pcapflow.model.limits import MAX_HELD_BYTES
from pcapflow.model.tcp_tables import Answer, Breaker, Close, Event
from pcapflow.tcp.half import ORIGIN, Half, distance
from pcapflow.tcp.log import Log, Segment
from pcapflow.tcp.reassembly import Span

# Shorter pauses are the rhythm of ordinary traffic. No idle timer is set this low.
SILENCE_NS = 2 * 10**9
# A mirror port or a second processor can put an acknowledgement before its data, but only by a moment.
_LATE_DATA_NS = 50 * 10**6
# With no acknowledgements to go by, a hole is waited for through several retransmission timeouts.
_BLIND_WAIT_NS = 3 * 10**9
# Without IP ids, a segment that fills a hole this soon was overtaken rather than sent again. Wireshark's figure.
_REORDER_NS = 3 * 10**6
# A copy from another interface can wait this long in a queue. The shortest retransmission timeout is 200 ms.
COPY_NS = 100 * 10**6
# A jump past any window is a damaged header, unless a second packet bears it out.
_FAR = MAX_HELD_BYTES
# Enough to show that a RST was not heeded. A connection that ignores one may go on for millions.
_EVENTS_AFTER_RST = 40
# Only the oldest unacknowledged packets are ever cited.
MAX_FLIGHT = 256
_SACK = 5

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
        self.max_idle_ns = self.duplicates = self.missed_bytes = self.cut_bytes = self.cut_packets = 0
        self._reset = False
        self._events_after_rst = 0
        self._silence: dict[str, Any] | None = None  # one that has ended, and awaits its answer
        self._silence_end = 0

    def holds_bytes(self) -> bool:
        return bool(self.halves[0].bytes.held_bytes or self.halves[1].bytes.held_bytes)

    def is_calm(self) -> bool:
        """Whether data in order can pass with nothing to note."""
        if self._silence or self._events_after_rst or not self.established:
            return False
        return not any(
            half.resending or half.zero_window or half.fin or (half.packets and half.bytes.next != half.high)
            for half in self.halves
        )

    def receive(self, segment: Segment, data: bytes, options: bytes) -> None:
        half, peer = self.halves[segment.side], self.halves[1 - segment.side]
        flags = segment.flags
        offset = half.offset(segment.seq + 1 & 0xFFFFFFFF if flags & SYN else segment.seq)
        if self._is_copy(half, segment, offset):
            self.duplicates += 1
            return
        half.packets += 1
        if half.missing_since is not None or half.bytes.held_bytes:
            self.give_up_holes(half, segment.time_ns)

        # A probe carries no data, or one byte of rubbish, just before the next sequence number.
        probe = segment.length <= 1 and offset == half.high - 1 and not flags & (SYN | FIN | RST) and not half.fin
        probe = probe and (not segment.length or (half.acked or 0) >= half.high)
        repeat = probe or (offset < half.high and bool(segment.length or flags & FIN))
        self._mind_silence(half, segment, offset, probe, repeat)
        if flags & RST:
            self._note(Event.RST, segment)
            self._close(Close.RST, segment)
            if not self._reset:
                self._reset, self._events_after_rst = True, _EVENTS_AFTER_RST
        else:
            if self._events_after_rst:
                self._events_after_rst -= 1
                self._note(Event.AFTER_RST, segment)
            if flags & SYN:
                self._open(half, segment, offset)
            elif not self.established:
                self.established = True
            if probe:
                self._note(Event.WINDOW_PROBE if peer.zero_window else Event.KEEPALIVE, segment)
            elif self._believes(half, offset):
                self._send(half, segment, offset, data)
            if flags & ACK:
                self._acknowledge(half, peer, segment, options)
            half.ttl, half.last_ns = segment.ttl, segment.time_ns
        self.last_serial, self.last_ns = segment.serial, segment.time_ns

    def acknowledge_to(self, half: Half, offset: int) -> None:
        half.acked = offset
        del half.flight[: bisect.bisect(half.flight, (offset + 1,))]

    def give_up_holes(self, half: Half, now_ns: int | None) -> None:
        """Pass over bytes that will not come: the capture missed them. With no time, wait for nothing."""
        order = half.bytes
        acked = half.data_end(half.acked or 0)
        overdue = now_ns is None or (half.missing_since is not None and now_ns - half.missing_since > _LATE_DATA_NS)
        blind = order.next is None or not self.halves[1 - half.id % 2].packets
        while held := order.first_held():
            waited = now_ns is None or (blind and now_ns - held.time_ns > _BLIND_WAIT_NS)
            if not (waited or (overdue and held.offset <= acked) or order.held_bytes > MAX_HELD_BYTES):
                break
            self._skip(half, held.offset, held.serial, held.time_ns)
        if overdue:
            half.missing_since = None
            # One byte short is a FIN that the capture missed, and no data.
            if order.next is not None and order.next + 1 < acked and half.packets:
                self._skip(half, acked, self.last_serial or 0, self.last_ns)

    def finish(self, end_ns: int) -> None:
        for half in self.halves:
            self.give_up_holes(half, None)
        if self._silence:
            self._log.silences.add(**self._silence, answer=Answer.NONE)
        elif self._is_idle() and not self.closed and end_ns - self.last_ns >= SILENCE_NS:
            self.max_idle_ns = max(self.max_idle_ns, end_ns - self.last_ns)
            self._log.silences.add(
                serial=self.last_serial,
                time_ns=end_ns,
                stream=self.stream,
                idle_s=(end_ns - self.last_ns) / 1e9,
                last_serial=self.last_serial,
                breaker=Breaker.CAPTURE_END,
                seq=0,
                repeats=0,
                answer=Answer.NOT_DUE,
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

    def _believes(self, half: Half, offset: int) -> bool:
        if offset - half.high < _FAR or (half.doubted is not None and 0 <= offset - half.doubted < _FAR):
            return True
        half.doubted = offset
        return False

    def _open(self, half: Half, segment: Segment, offset: int) -> None:
        answers = bool(segment.flags & ACK)
        self._note(Event.SYN_ACK if answers else Event.SYN, segment)
        if self.client_side is None:
            self.client_side = segment.side ^ answers
        if not half.syn:
            half.syn = True
            half.flight.append((offset, segment.serial, segment.time_ns))
            if half.bytes.next is None:
                half.bytes.skip_to(offset)
        elif offset != ORIGIN and not self.established:
            # A listener that uses SYN cookies answers each SYN with another sequence number.
            half.base = segment.seq + 1 & 0xFFFFFFFF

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
            half.high, half.high_id, half.high_ns = end, segment.ip_id, segment.time_ns
            # With no acknowledgements in the capture, only newer data shows that the sender got on.
            half.resending = half.resending and half.acked is not None
            if end > offset and len(half.flight) < MAX_FLIGHT:
                half.flight.append((end, segment.serial, segment.time_ns))

    def _note_old_data(self, half: Half, segment: Segment, offset: int) -> None:
        if not half.bytes.has_seen(offset):
            if offset < (half.acked or 0):
                return
            # Either the first copy was lost before the capture point, or this one was overtaken.
            if segment.ip_id and half.high_id and segment.ip_id != half.high_id:
                overtaken = segment.ip_id - half.high_id & 0x8000 != 0
            else:
                overtaken = segment.time_ns - half.high_ns < _REORDER_NS
            if overtaken:
                self._note(Event.REORDERED, segment)
                return
        self._note(Event.RETRANSMISSION, segment, half)
        half.resending = half.acked is None or half.high > half.acked

    def _acknowledge(self, half: Half, peer: Half, segment: Segment, options: bytes) -> None:
        if (segment.window == 0) != half.zero_window and not segment.flags & (SYN | FIN):
            half.zero_window = not half.zero_window
            self._note(Event.ZERO_WINDOW if half.zero_window else Event.WINDOW_OPEN, segment)
        if options and _reports_duplicate(options, segment.ack):
            self._note(Event.DSACK, segment)
        offset = peer.offset(segment.ack)
        if (peer.acked is not None and offset <= peer.acked) or not self._believes(peer, offset):
            return
        if peer.resending and (peer.acked is not None or offset > ORIGIN):
            peer.resending = False
            self._note(Event.RECOVERED, segment, peer)
        elif peer.flight and peer.flight[0][0] <= offset:
            wait = segment.time_ns - peer.flight[0][2]
            half.rtt_ns = wait if half.rtt_ns is None else min(wait, half.rtt_ns)
        if peer.fin is not None and offset > peer.fin and not peer.fin_acked:
            peer.fin_acked = True
            self._note(Event.FIN_ACKED, segment)
        self.acknowledge_to(peer, offset)
        self._log.acks.append((peer.id, offset, segment.serial, segment.time_ns))
        peer.high = max(peer.high, offset)

        order = peer.bytes
        if order.next is None:
            held = order.first_held()
            if held and held.offset <= offset:
                order.skip_to(held.offset)
            elif not held and peer.packets and offset == peer.high:
                order.skip_to(offset)
        if order.next is None or order.next >= peer.data_end(offset):
            peer.missing_since = None
        elif peer.missing_since is None:
            peer.missing_since = segment.time_ns

    def _skip(self, half: Half, offset: int, serial: int, time_ns: int) -> None:
        if (start := half.bytes.next) is not None:
            self.missed_bytes += offset - start
            self._log.events.add(
                serial=serial,
                time_ns=time_ns,
                stream=self.stream,
                from_client=half.id % 2,
                kind=Event.HOLE,
                seq=half.seq(start),
                length=offset - start,
                flags=0,
            )
        half.bytes.skip_to(offset)

    def _close(self, how: Close, segment: Segment) -> None:
        self.closed = self.closed or (how, segment.time_ns)

    def _is_idle(self) -> bool:
        if self._reset or all(half.fin for half in self.halves) or any(half.awaits_ack() for half in self.halves):
            return False
        return self.established or self.last_serial is None

    def _mind_silence(self, half: Half, segment: Segment, offset: int, probe: bool, repeat: bool) -> None:
        flags = segment.flags
        if silence := self._silence:
            if segment.side == silence["from_client"]:
                silence["repeats"] += repeat
                return
            breaker = self.halves[1 - segment.side]
            if flags & RST or (flags & ACK and breaker.offset(segment.ack) >= self._silence_end):
                answer = Answer.RST if flags & RST else Answer.ACK
                self._log.silences.add(
                    **silence, answer=answer, answer_serial=segment.serial, answer_ns=segment.time_ns
                )
                self._silence = None
            return

        gap = segment.time_ns - self.last_ns
        if gap <= self.max_idle_ns and gap < SILENCE_NS:
            return
        # A jump in sequence numbers shows that the connection was busy and the capture blind.
        if not self._is_idle() or (repeat and not probe) or (offset > half.high + 1 and not flags & RST):
            return
        if self.last_serial is not None:
            self.max_idle_ns = max(self.max_idle_ns, gap)
        if gap < SILENCE_NS or flags & SYN:
            return
        kind = _breaker(segment, probe)
        silence = {
            "serial": segment.serial,
            "time_ns": segment.time_ns,
            "stream": self.stream,
            "from_client": segment.side,
            "idle_s": gap / 1e9,
            "last_serial": self.last_serial,
            "breaker": kind,
            "seq": segment.seq,
            "ttl": segment.ttl,
            "repeats": 0,
        }
        if kind in (Breaker.RST, Breaker.ACK):
            self._log.silences.add(**silence, answer=Answer.NOT_DUE)
        else:
            self._silence, self._silence_end = silence, offset + 1

    def _note(self, kind: Event, segment: Segment, waiting: Half | None = None) -> None:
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
        )


def _breaker(segment: Segment, probe: bool) -> Breaker:
    if segment.flags & RST:
        return Breaker.RST
    if probe:
        return Breaker.KEEPALIVE
    if segment.length:
        return Breaker.DATA
    return Breaker.FIN if segment.flags & FIN else Breaker.ACK


def _reports_duplicate(options: bytes, ack: int) -> bool:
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
