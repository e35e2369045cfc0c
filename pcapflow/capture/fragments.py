"""Join IP fragments. They are rare, so they are taken one at a time."""

from dataclasses import dataclass, field

import numpy as np

from pcapflow.capture.headers import IP_PROTOCOLS, Next, Packets, peel
from pcapflow.columns.wire import Wire
from pcapflow.model.limits import MAX_FRAGMENT_BYTES

# As in Linux. After that an identifier may stand for another datagram.
_TIMEOUT_NS = 30 * 10**9
# What a waiting fragment costs beside its bytes.
_OVERHEAD_BYTES = 256


@dataclass
class _Datagram:
    first_ns: int
    parts: dict[int, tuple[int, bytes]] = field(default_factory=dict)  # offset: length on the wire, bytes captured
    covered: int = 0  # bit n is set once the nth unit of eight bytes has been seen
    length: int | None = None
    protocol: int = 0
    cost: int = 0

    def whole(self) -> bool:
        return self.length is not None and self.covered & _units(0, self.length) == _units(0, self.length)

    def payload(self) -> bytes:
        """Up to the first byte that a snap length cut off."""
        joined = bytearray()
        for offset, (_, data) in sorted(self.parts.items()):
            if offset <= len(joined):
                joined += data[len(joined) - offset :]
        return bytes(joined[: self.length])


def _units(offset: int, length: int) -> int:
    return (1 << (length + 7) // 8) - 1 << offset // 8


class Fragments:
    def __init__(self) -> None:
        self._waiting: dict[tuple[bytes, int, int], _Datagram] = {}
        self._cost = 0
        self.overflowed = False

    def join(self, packets: Packets) -> Packets:
        """Move each packet that completes a datagram onto the joined bytes, and peel on from there."""
        extra: list[bytes] = []
        size = packets.wire.size
        for row in np.flatnonzero(packets.header == Next.FRAGMENT).tolist():
            if datagram := self._add(packets, row):
                header, payload = packets.wire.data[packets.ip[row] : packets.at[row]], datagram.payload()
                packets.ip[row], packets.at[row] = size, size + len(header)
                packets.end[row] = packets.at[row] + (datagram.length or 0)
                packets.header[row] = IP_PROTOCOLS[datagram.protocol]
                size += len(header) + len(payload)
                packets.captured_end[row] = size
                extra += (header, payload)
        if not extra:
            return packets
        packets.wire = Wire(memoryview(packets.wire.data)[: packets.wire.size], *extra)
        return peel(packets)

    def _add(self, packets: Packets, row: int) -> _Datagram | None:
        import dpkt  # Not at the top: it takes a tenth of a second, and most captures have no fragment.

        data, ip, at, end = packets.wire.data, int(packets.ip[row]), int(packets.at[row]), int(packets.end[row])
        if data[ip] >> 4 == 6:
            six = dpkt.ip6.IP6FragmentHeader(data[at - 8 : at])
            key = (data[ip + 8 : ip + 40], six.id, int(packets.vantage[row]))
            offset, more, protocol = six.frag_off * 8, six.m_flag, six.nxt
        else:
            four = dpkt.ip.IP()
            dpkt.Packet.unpack(four, data[ip : ip + 20])
            key = (four.src + four.dst, four.id << 8 | four.p, int(packets.vantage[row]))
            offset, more, protocol = four.offset * 8, four.mf, four.p
        if not 0 < end - at <= 0xFFFF:
            return None

        now = int(packets.time_ns[row])
        self._forget_old(now)
        datagram = self._waiting.setdefault(key, _Datagram(now))
        part = data[at : packets.captured_end[row]]
        datagram.parts.setdefault(offset, (end - at, part))
        datagram.covered |= _units(offset, end - at)
        cost = len(part) + offset // 64 + _OVERHEAD_BYTES
        datagram.cost += cost
        self._cost += cost
        if not offset:
            datagram.protocol = protocol
        if not more:
            datagram.length = offset + end - at
        if not datagram.whole():
            return None
        self._cost -= self._waiting.pop(key).cost
        return datagram

    def _forget_old(self, now: int) -> None:
        while self._waiting:
            key, oldest = next(iter(self._waiting.items()))
            if now - oldest.first_ns < _TIMEOUT_NS:
                if self._cost <= MAX_FRAGMENT_BYTES:
                    return
                self.overflowed = True
            self._cost -= self._waiting.pop(key).cost
