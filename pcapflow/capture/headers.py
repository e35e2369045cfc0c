"""Peel link layers, IP and tunnels off a block of packets, one header at a time, until TCP or a dead end.

Every step works on all the packets that have that header next. In a mirrored or overlay capture each packet is
tunnelled, so tunnels cannot be a slow path.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from pcapflow.capture.records import Records
from pcapflow.columns.batch import Batch
from pcapflow.columns.wire import Array, Wire
from pcapflow.model.limits import MAX_HEADERS


class Next(IntEnum):
    """The header at a packet's cursor. Peeling stops at TCP and at all before it."""

    OTHER = 0
    UNKNOWN_LINK = auto()
    CUT = auto()
    FRAGMENT = auto()
    TCP = auto()
    ETHERNET = auto()
    VLAN = auto()
    MPLS = auto()
    PPPOE = auto()
    PPP = auto()
    COOKED = auto()
    COOKED2 = auto()
    LOOPBACK = auto()
    NFLOG = auto()
    PKTAP = auto()
    IP = auto()
    IPV6_OPTIONS = auto()
    IPV6_FRAGMENT = auto()
    AUTHENTICATION = auto()
    UDP = auto()
    VXLAN = auto()
    GENEVE = auto()
    GRE = auto()
    ERSPAN = auto()


def _lookup(meanings: dict[Next, tuple[int, ...]], otherwise: Next = Next.OTHER) -> Array:
    table = np.full(1 << 16, otherwise, np.uint8)
    for header, numbers in meanings.items():
        table[list(numbers)] = header
    return table


_LINK_TYPES = _lookup(
    {
        Next.ETHERNET: (1,),
        Next.LOOPBACK: (0, 108),
        Next.IP: (12, 14, 101, 228, 229),
        Next.PPP: (9, 50),
        Next.PPPOE: (51,),
        Next.COOKED: (113,),
        Next.COOKED2: (276,),
        Next.NFLOG: (239,),
        Next.PKTAP: (149, 258),
    },
    Next.UNKNOWN_LINK,
)
_ETHER_TYPES = _lookup(
    {
        Next.IP: (0x0800, 0x86DD),
        Next.VLAN: (0x8100, 0x88A8, 0x9100, 0x9200),
        Next.MPLS: (0x8847, 0x8848),
        Next.PPPOE: (0x8864,),
        Next.PPP: (0x880B,),
        Next.ETHERNET: (0x6558,),
        Next.ERSPAN: (0x88BE, 0x22EB),
    }
)
IP_PROTOCOLS = _lookup(
    {
        Next.TCP: (6,),
        Next.UDP: (17,),
        Next.IP: (4, 41),
        Next.GRE: (47,),
        Next.MPLS: (137,),
        Next.IPV6_OPTIONS: (0, 43, 60),
        Next.IPV6_FRAGMENT: (44,),
        Next.AUTHENTICATION: (51,),
    }
)
# 8472 is Linux's default for VXLAN, used by Flannel and Cilium.
_UDP_PORTS = _lookup({Next.VXLAN: (4789, 4790, 8472), Next.GENEVE: (6081,), Next.GRE: (4754,), Next.MPLS: (6635,)})
_NFLOG_PAYLOAD = 9


@dataclass
class Packets(Batch):
    """Packets part-way through peeling. Offsets are into `wire`."""

    wire: Wire
    number: Array
    time_ns: Array
    header: Array  # a `Next`
    at: Array
    captured_end: Array  # like `end`, it leaves out what trails an IP packet
    end: Array  # where the packet would end if it had been captured whole, without link padding
    ip: Array  # the innermost IP header
    vantage: Array  # differs between copies of one packet seen on several interfaces, or in and outside a tunnel


def peel_records(records: Records) -> Packets:
    start = records.start
    packets = Packets(
        records.wire,
        records.number,
        records.time_ns,
        header=_LINK_TYPES[records.link_type],
        at=start.copy(),
        captured_end=start + records.captured,
        end=start + records.length,
        ip=start.copy(),
        vantage=records.interface << 40,
    )
    return peel(packets)


def peel(packets: Packets) -> Packets:
    for _ in range(MAX_HEADERS):
        waiting = np.flatnonzero(np.bincount(packets.header, minlength=len(Next))[Next.TCP + 1 :]) + Next.TCP + 1
        if not len(waiting):
            break
        for header in waiting.tolist():
            rows = np.flatnonzero(packets.header == header)
            at = packets.at[rows]
            size, following = _STEPS[header](packets, rows, at)
            packets.at[rows] = at + size
            packets.header[rows] = np.where(at + size > packets.captured_end[rows], Next.CUT, following)
    return packets


# Each step returns the size of its header and what follows it.
Step = tuple[Array | int, Array | Next]


def _ethernet(p: Packets, rows: Array, at: Array) -> Step:
    return 14, _ETHER_TYPES[p.wire.u16(at + 12)]


def _vlan(p: Packets, rows: Array, at: Array) -> Step:
    return 4, _ETHER_TYPES[p.wire.u16(at + 2)]


def _mpls(p: Packets, rows: Array, at: Array) -> Step:
    # MPLS does not name its payload. A first nibble of 0 is the control word of an Ethernet pseudowire.
    last, nibble = p.wire.u8(at + 2) & 1 == 1, p.wire.u8(at + 4) >> 4
    following = np.select([~last, (nibble == 4) | (nibble == 6)], [Next.MPLS, Next.IP], Next.ETHERNET)
    return np.where(last & (nibble == 0), 8, 4), following


def _ppp(p: Packets, rows: Array, at: Array) -> Step:
    framing = np.where(p.wire.u16(at) == 0xFF03, 2, 0)
    compressed = p.wire.u8(at + framing) & 1 == 1
    protocol = np.where(compressed, p.wire.u8(at + framing), p.wire.u16(at + framing))
    return framing + 2 - compressed, np.where((protocol == 0x21) | (protocol == 0x57), Next.IP, Next.OTHER)


def _cooked(p: Packets, rows: Array, at: Array) -> Step:
    p.vantage[rows] += p.wire.u16(at) << 4
    return 16, _ETHER_TYPES[p.wire.u16(at + 14)]


def _cooked2(p: Packets, rows: Array, at: Array) -> Step:
    p.vantage[rows] += (p.wire.u32(at + 4) << 8) + (p.wire.u8(at + 10) << 4)
    return 20, _ETHER_TYPES[p.wire.u16(at)]


def _nflog(p: Packets, rows: Array, at: Array) -> Step:
    spans = zip(at.tolist(), p.captured_end[rows].tolist(), strict=True)
    size = np.array([_nflog_size(p.wire.data, start, end) for start, end in spans], np.int64)
    return size, np.where(size > 0, Next.IP, Next.OTHER)


def _nflog_size(data: bytes, start: int, end: int) -> int:
    at = start + 4
    # Attributes are in the recording host's byte order; the first is always short.
    layout = "<HH" if data[at : at + 1] != b"\0" else ">HH"
    while at + 4 <= end:
        size, kind = struct.unpack_from(layout, data, at)
        if kind == _NFLOG_PAYLOAD:
            return at + 4 - start
        at += max(4, size + -size % 4)
    return 0


def _pktap(p: Packets, rows: Array, at: Array) -> Step:
    return p.wire.read("<u4", at), _LINK_TYPES[p.wire.read("<u2", at + 8)]


def _ip(p: Packets, rows: Array, at: Array) -> Step:
    first, length, length_in_six, fragment = p.wire.words(">u2", at, 4)
    first >>= 8
    six = first >> 4 == 6
    size = np.where(six, 40, (first & 15) * 4)
    claimed = np.where(six, length_in_six, length)
    # Segmentation offload and BIG TCP leave the length at 0: that of the record or tunnel then holds. Any other
    # outranks theirs, because a traffic mirror cuts a packet first and passes the stump on as a whole one.
    end = p.end[rows] = np.where(claimed == 0, p.end[rows], at + claimed + 40 * six)
    p.captured_end[rows] = np.minimum(p.captured_end[rows], end)
    p.ip[rows] = at
    p.vantage[rows] += 1
    following = IP_PROTOCOLS[p.wire.u8(at + 9 - 3 * six)]
    following[~six & (fragment & 0x3FFF != 0)] = Next.FRAGMENT
    following[~six & ((first >> 4 != 4) | (size < 20))] = Next.OTHER
    return size, following


def _ipv6_options(p: Packets, rows: Array, at: Array) -> Step:
    return p.wire.u8(at + 1) * 8 + 8, IP_PROTOCOLS[p.wire.u8(at)]


def _ipv6_fragment(p: Packets, rows: Array, at: Array) -> Step:
    return 8, np.where(p.wire.u16(at + 2) & 0xFFF9, Next.FRAGMENT, IP_PROTOCOLS[p.wire.u8(at)])


def _authentication(p: Packets, rows: Array, at: Array) -> Step:
    return p.wire.u8(at + 1) * 4 + 8, IP_PROTOCOLS[p.wire.u8(at)]


def _udp(p: Packets, rows: Array, at: Array) -> Step:
    return 8, _UDP_PORTS[p.wire.u16(at + 2)]


def _vxlan(p: Packets, rows: Array, at: Array) -> Step:
    flags = p.wire.u8(at)
    # The generic protocol extension can carry IP with no Ethernet header.
    bare = (flags & 4 != 0) & np.isin(p.wire.u8(at + 3), (1, 2))
    return 8, np.select([flags & 8 == 0, bare], [Next.OTHER, Next.IP], Next.ETHERNET)


def _geneve(p: Packets, rows: Array, at: Array) -> Step:
    return 8 + (p.wire.u8(at) & 0x3F) * 4, _ETHER_TYPES[p.wire.u16(at + 2)]


def _gre(p: Packets, rows: Array, at: Array) -> Step:
    flags, protocol = p.wire.u16(at), p.wire.u16(at + 2)
    # Checksum, key, sequence and acknowledgement numbers take a word each. ERSPAN type I has none, and no header.
    size = 4 + 4 * np.bitwise_count(flags & 0xB080).astype(np.int64)
    return size, np.where((protocol == 0x88BE) & (flags & 0x1000 == 0), Next.ETHERNET, _ETHER_TYPES[protocol])


def _erspan(p: Packets, rows: Array, at: Array) -> Step:
    type_three = p.wire.u8(at) >> 4 == 2
    return np.where(type_three, 12 + 8 * (p.wire.u8(at + 11) & 1), 8), Next.ETHERNET


_STEPS: dict[int, Callable[[Packets, Array, Array], Step]] = {
    Next.ETHERNET: _ethernet,
    Next.VLAN: _vlan,
    Next.MPLS: _mpls,
    Next.PPPOE: lambda p, rows, at: (6, Next.PPP),
    Next.PPP: _ppp,
    Next.COOKED: _cooked,
    Next.COOKED2: _cooked2,
    Next.LOOPBACK: lambda p, rows, at: (4, Next.IP),
    Next.NFLOG: _nflog,
    Next.PKTAP: _pktap,
    Next.IP: _ip,
    Next.IPV6_OPTIONS: _ipv6_options,
    Next.IPV6_FRAGMENT: _ipv6_fragment,
    Next.AUTHENTICATION: _authentication,
    Next.UDP: _udp,
    Next.VXLAN: _vxlan,
    Next.GENEVE: _geneve,
    Next.GRE: _gre,
    Next.ERSPAN: _erspan,
}
