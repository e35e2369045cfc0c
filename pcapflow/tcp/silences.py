"""Measure one connection's silences, and see what becomes of the packet that ends each."""

from typing import Any

from pcapflow.capture.segments import ACK, FIN, RST, SYN
from pcapflow.model.limits import SILENCE_NS
from pcapflow.model.tcp_tables import Answer, Breaker
from pcapflow.tcp.half import Half
from pcapflow.tcp.log import Log, Segment


class Silences:
    __slots__ = ("_answered_at", "_log", "_stream", "longest_ns", "pending")

    def __init__(self, stream: int, log: Log) -> None:
        self._stream, self._log = stream, log
        self.longest_ns = 0
        self.pending: dict[str, Any] | None = None  # one that has ended, and awaits its answer
        self._answered_at = 0  # the offset that an answer must acknowledge

    def end(self, segment: Segment, offset: int, probe: bool, last_serial: int | None, last_ns: int) -> None:
        """`segment` follows a pause in which nothing awaited acknowledgement."""
        known_start = last_serial is not None
        if unseen := self._unseen(last_ns, segment.time_ns):
            # The capture starts afresh after a gap: who knows what was sent in it?
            if known_start:
                self.longest_ns = max(self.longest_ns, unseen[0][0] - last_ns)
            last_serial, last_ns = None, unseen[-1][1]
        gap = segment.time_ns - last_ns
        if known_start:
            self.longest_ns = max(self.longest_ns, gap)
        if gap < SILENCE_NS or segment.flags & SYN:
            return
        kind = _breaker(segment, probe)
        self._answered_at = offset + 1
        self.pending = {
            "serial": segment.serial,
            "time_ns": segment.time_ns,
            "stream": self._stream,
            "from_client": segment.side,
            "idle_s": gap / 1e9,
            "last_serial": last_serial,
            "breaker": kind,
            "seq": segment.seq,
            "ttl": segment.ttl,
            "repeats": 0,
        }
        if kind == Breaker.DATA and last_serial is not None:
            self._log.ended_silences.append((self._stream, segment.serial, gap))
        if kind in (Breaker.RST, Breaker.ACK):
            self._settle(Answer.NOT_DUE)

    def await_answer(self, segment: Segment, peer: Half, repeat: bool) -> None:
        """`peer` is the half that `segment` goes to."""
        assert self.pending
        acked = peer.offset(segment.ack) if segment.flags & ACK else 0
        if self._unseen(self.pending["time_ns"], segment.time_ns):
            self._give_up(segment.time_ns)
        elif segment.side != self.pending["from_client"]:
            if segment.flags & RST or acked >= self._answered_at:
                answer = Answer.RST if segment.flags & RST else Answer.ACK
                self._settle(answer, answer_serial=segment.serial, answer_ns=segment.time_ns)
        elif acked > peer.high:
            # The other side did speak, in packets that the capture lacks.
            self._settle(Answer.NOT_DUE)
        else:
            self.pending["repeats"] += repeat

    def finish(self, idle: bool, last_serial: int | None, last_ns: int, end_ns: int) -> None:
        if self.pending:
            self._give_up(end_ns)
            return
        if unseen := self._unseen(last_ns, end_ns):
            # The connection may have been closed in the gap.
            end_ns = unseen[0][0]
        if idle and end_ns - last_ns >= SILENCE_NS:
            self.longest_ns = max(self.longest_ns, end_ns - last_ns)
            self._log.silences.add(
                serial=last_serial,
                time_ns=end_ns,
                stream=self._stream,
                idle_s=(end_ns - last_ns) / 1e9,
                last_serial=last_serial,
                breaker=Breaker.CAPTURE_END,
                seq=0,
                repeats=0,
                answer=Answer.NOT_DUE,
            )

    def _give_up(self, now_ns: int) -> None:
        assert self.pending
        may_be_missed = not self.pending["repeats"] and self._unseen(self.pending["time_ns"], now_ns)
        self._settle(Answer.NOT_DUE if may_be_missed else Answer.NONE)

    def _settle(self, answer: Answer, **packet: int) -> None:
        assert self.pending
        self._log.silences.add(**self.pending, answer=answer, **packet)
        self.pending = None

    def _unseen(self, from_ns: int, to_ns: int) -> list[tuple[int, int]]:
        return [gap for gap in self._log.unseen if from_ns < gap[1] and gap[0] < to_ns]


def _breaker(segment: Segment, probe: bool) -> Breaker:
    if segment.flags & RST:
        return Breaker.RST
    if probe:
        return Breaker.KEEPALIVE
    if segment.length:
        return Breaker.DATA
    return Breaker.FIN if segment.flags & FIN else Breaker.ACK
