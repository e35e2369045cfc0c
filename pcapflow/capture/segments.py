"""Blocks of TCP segments, read from the files of one capture point."""

import functools
import ipaddress
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pcapflow.capture.files import File, Gaps
from pcapflow.capture.fragments import Fragments
from pcapflow.capture.headers import Next, Packets, peel_records
from pcapflow.capture.reader import read_records
from pcapflow.capture.records import FileFacts, Records
from pcapflow.columns.batch import Batch
from pcapflow.columns.wire import Array, Wire, mix
from pcapflow.model.limits import BLOCK_BYTES, MAX_FRAGMENT_BYTES, MAX_HEADERS, MIB

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16


@dataclass
class Segments(Batch):
    wire: Wire
    serial: Array  # the packet's number in the whole capture
    time_ns: Array
    vantage: Array
    ip: Array  # offsets of the IP and TCP headers, and of the payload
    tcp: Array
    payload: Array
    source: Array  # a number that stands for address and port
    target: Array
    ttl: Array
    ip_id: Array  # 0 in IPv6
    seq: Array
    ack: Array
    flags: Array
    window: Array
    length: Array  # of the payload on the wire
    captured: Array

    def endpoints(self, row: int) -> tuple[tuple[str, int], tuple[str, int]]:
        """The sender's and the receiver's address and port."""
        data, ip, tcp = self.wire.data, int(self.ip[row]), int(self.tcp[row])
        at, size = (ip + 8, 16) if data[ip] >> 4 == 6 else (ip + 12, 4)
        source, target = (_address(data[start : start + size]) for start in (at, at + size))
        return (source, int.from_bytes(data[tcp : tcp + 2])), (target, int.from_bytes(data[tcp + 2 : tcp + 4]))


@functools.lru_cache(maxsize=1 << 14)
def _address(packed: bytes) -> str:
    """Connections are many and hosts are few, so they share the text."""
    return str(ipaddress.ip_address(packed))


def read_segments(
    files: list[File],
    read: list[FileFacts],
    on_read: Callable[[int], object] | None = None,
    block_bytes: int = BLOCK_BYTES,
    hashed: bool = False,
) -> Iterator[Segments]:
    """Yield the segments of consecutive files. Each file's facts join `read` as it is opened."""
    fragments, gaps = Fragments(), Gaps(files, read)
    for file in files:
        facts = FileFacts(file.name, file.path, unseen=gaps.before(file))
        if read:
            facts.first_serial, facts.previous = read[-1].first_serial + read[-1].last_number, read[-1].name
        read.append(facts)
        in_set = any(earlier.packets for earlier in read)
        for records in read_records(file.path, facts, on_read, block_bytes, in_set, hashed):
            packets = fragments.join(peel_records(records))
            segments = _tcp_headers(packets.take(packets.header == Next.TCP), facts)
            _warn_of_skipped(records, packets, facts)
            if fragments.overflowed:
                facts.leave_out(
                    f"more than {MAX_FRAGMENT_BYTES // MIB} MiB of IP fragments waited; the oldest were left out"
                )
            facts.tcp_packets += len(segments)
            if len(segments):
                yield segments


def _warn_of_skipped(records: Records, packets: Packets, facts: FileFacts) -> None:
    if (packets.header == Next.TCP).all():
        return
    for link_type in np.unique(records.link_type[packets.header == Next.UNKNOWN_LINK]).tolist():
        facts.leave_out(f"packets of link type {link_type} were left out: pcapflow cannot read that type")
    cut_short = (records.captured < records.length) | (packets.captured_end < packets.end)
    if ((packets.header == Next.CUT) & cut_short).any():
        facts.leave_out(_HEADERS_CUT)
    if (packets.header > Next.TCP).any():
        facts.leave_out(f"packets inside more than {MAX_HEADERS} headers were left out")


_HEADERS_CUT = "the snap length cut some packets before the end of their TCP header; they were left out"


def _tcp_headers(packets: Packets, facts: FileFacts) -> Segments:
    wire, tcp, ip = packets.wire, packets.at, packets.ip
    ports, seq, ack, control = wire.words(">u4", tcp, 4)
    payload = tcp + (control >> 28) * 4
    version, ip_id, ttl, source, target = wire.words(">u4", ip, 5)
    ttl, ip_id = ttl >> 24, ip_id >> 16
    six = np.flatnonzero(version >> 28 == 6)
    if len(six):
        at = ip[six]
        source[six], target[six] = _ipv6_number(wire, at + 8), _ipv6_number(wire, at + 24)
        ttl[six], ip_id[six] = wire.u8(at + 7), 0
    segments = Segments(
        wire,
        serial=packets.number + facts.first_serial,
        time_ns=packets.time_ns,
        vantage=packets.vantage,
        ip=ip,
        tcp=tcp,
        payload=payload,
        source=(source << 16) + (ports >> 16),
        target=(target << 16) + (ports & 0xFFFF),
        ttl=ttl,
        ip_id=ip_id,
        seq=seq,
        ack=ack,
        flags=control >> 16 & 0x3F,
        window=control & 0xFFFF,
        length=packets.end - payload,
        captured=np.maximum(0, packets.captured_end - payload),
    )
    readable = tcp + 16 <= packets.captured_end
    if (~readable & (packets.captured_end < packets.end)).any():
        facts.leave_out(_HEADERS_CUT)
    return segments.take(readable & (payload >= tcp + 20) & (segments.length >= 0))


def _ipv6_number(wire: Wire, at: Array) -> Array:
    return mix(wire.i64(at), wire.i64(at + 8))
