"""What is known of one sender. All sequence arithmetic is here."""

import bisect
from typing import Any

from pcapflow.model.limits import MAX_HELD_BYTES
from pcapflow.tcp.log import Log
from pcapflow.tcp.reassembly import Reassembler

# The offset of the first sequence number met. Earlier ones may still turn up, and offsets are never negative.
ORIGIN = 1 << 32
# A jump past any window is a damaged header, unless a second packet bears it out.
FAR = MAX_HELD_BYTES
# Packets remembered until they are acknowledged: a large window's worth, or few where no acknowledgement is seen.
_MAX_FLIGHT, _MAX_BLIND_FLIGHT = 4096, 16


def distance(later: Any, earlier: Any) -> Any:
    """Signed difference of two sequence numbers, or arrays of them, right across the wrap."""
    return (later - earlier + (1 << 31) & 0xFFFFFFFF) - (1 << 31)


def following(seq: int) -> int:
    """The next sequence number: that of the first byte after a SYN."""
    return seq + 1 & 0xFFFFFFFF


class Half:
    __slots__ = (
        "acked", "base", "bytes", "doubted", "fin", "fin_acked", "flight", "high", "high_id", "high_ns", "hole",
        "id", "jump", "last_ns", "missed_bytes", "missing", "packets", "resending", "rtt_ns", "segments", "syn",
        "ttl", "undelivered", "vantage", "zero_window",
    )  # fmt: skip

    def __init__(self, number: int, log: Log) -> None:
        self.id = number
        self.bytes = Reassembler(number, log)
        self.base: int | None = None  # the sequence number at ORIGIN
        self.high = ORIGIN  # the end of all that is known to have been sent
        self.high_id = self.high_ns = 0  # IP id and time of the packet that took it there
        self.doubted: int | None = None  # an offset too far ahead to believe from one packet
        self.acked: int | None = None  # by the other side
        self.flight: list[tuple[int, int, int]] = []  # end, serial and time of packets not yet acknowledged
        self.missing: list[tuple[int, int, int]] = []  # likewise, acknowledgements of bytes that are not here yet
        self.hole: tuple[int, int, int, int] | None = None  # start, end, serial and time of the latest
        self.jump: tuple[int, int, int] | None = None  # where bytes were last skipped, and by which packet, when
        self.undelivered = False  # it ended with bytes that the network, not the capture, had lost
        self.syn = self.fin_acked = self.resending = self.zero_window = False
        self.fin: int | None = None
        self.ttl: int | None = None
        self.vantage: int | None = None
        self.last_ns: int | None = None
        self.rtt_ns: int | None = None  # the shortest time this side took to acknowledge
        self.packets = self.segments = self.missed_bytes = 0

    def offset(self, seq: int) -> int:
        if self.base is None:
            self.base = seq
        ahead: int = distance(seq, self.base + self.high - ORIGIN)
        return self.high + ahead

    def seq(self, offset: int) -> int:
        return (self.base or 0) + offset - ORIGIN & 0xFFFFFFFF

    def data_end(self, offset: int) -> int:
        """`offset`, without the sequence number that a FIN takes."""
        return offset if self.fin is None else min(offset, self.fin)

    def awaits_ack(self) -> bool:
        return self.resending or (self.acked is not None and self.high > self.acked)

    def believes(self, offset: int) -> bool:
        if offset - self.high < FAR or (self.doubted is not None and 0 <= offset - self.doubted < FAR):
            return True
        self.doubted = offset
        return False

    def flight_room(self) -> int:
        return (_MAX_BLIND_FLIGHT if self.acked is None else _MAX_FLIGHT) - len(self.flight)

    def acknowledge(self, offset: int) -> list[tuple[int, int, int]]:
        """Returns the packets that are thereby no longer in flight."""
        self.acked, self.high = offset, max(self.high, offset)
        landed = self.flight[: bisect.bisect(self.flight, (offset + 1,))]
        del self.flight[: len(landed)]
        return landed

    def took_to_acknowledge(self, wait_ns: int) -> None:
        if wait_ns >= 0 and (self.rtt_ns is None or wait_ns < self.rtt_ns):
            self.rtt_ns = wait_ns
