"""How a fuzzer's bytes stand for packets, segments and conversations. Any bytes are valid in each form."""

import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pcapflow.capture.files import File
from pcapflow.engine.segment import ACK, SYN

CAPTURES = Path(__file__).parent.parent / "captures"
# A mark between parts survives insertions and deletions, where a length would not.
MARK = b"\xfe~|"
RAW_IP = 101
# Milliseconds since the last, route, flags, seq, ack, window, bytes of payload, and eight bytes of options.
SEGMENT = struct.Struct(">HBBIIHH8s")
# The bits of a route, and of the byte that opens each turn of a conversation.
SERVER, OTHER_CONNECTION, CUT, HOLE, PAUSE = 1, 2, 4, 8, 16

Packet = tuple[int, bytes, int]  # milliseconds, bytes captured, bytes cut off


@contextmanager
def saved(data: bytes) -> Iterator[File]:
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        yield File("input", file.name)


def pcap(link_type: int, packets: Iterable[Packet]) -> bytes:
    return struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 0, link_type) + b"".join(
        struct.pack("<4I", 1_700_000_000 + ms // 1000, ms % 1000 * 1000, len(data), len(data) + cut) + data
        for ms, data, cut in packets
    )


def packets_of(data: bytes) -> bytes:
    """A link type, then packets that each open with the number of bytes cut off."""
    parts = filter(None, data[2:].split(MARK))
    return pcap(int.from_bytes(data[:2]), ((at, part[1:], part[0]) for at, part in enumerate(parts)))


def _segment(route: int, numbers: tuple[int, int, int, int], options: bytes, payload: bytes) -> bytes:
    """`numbers` are the flags, seq, ack and window."""
    flags, seq, ack, window = numbers
    order = -1 if route & SERVER else 1
    hosts = (b"\x0a\0\0\x01", b"\x0a\0\0\x02")[::order]
    ports = (40000 + (route & OTHER_CONNECTION), 6650)[::order]
    # A length of 0 stands for the record's, as with segmentation offload.
    length = 48 + len(payload) if len(payload) < 1 << 15 else 0
    ip = struct.pack(">BxHH2xBB2x4s4s", 0x45, length, route >> 6, 64 - (route >> 3 & 7), 6, *hosts)
    return ip + struct.pack(">HHIIBBH4x8s", *ports, seq, ack, 0x70, flags, window, options) + payload


def segments_of(data: bytes) -> bytes:
    packets, now = [], 0
    for fields in SEGMENT.iter_unpack(data[: len(data) - len(data) % SEGMENT.size]):
        pause, route, flags, seq, ack, window, size, options = fields
        size %= 1 << 14
        cut = size // 2 if route & CUT else 0
        now += pause
        packets.append((now, _segment(route, (flags, seq, ack, window), options, bytes(size))[: 48 + size - cut], cut))
    return pcap(RAW_IP, packets)


def conversation_of(data: bytes) -> bytes:
    """The turns of one connection. Each opens with a byte that says who speaks, and what the capture misses."""
    packets = [(0, _segment(0, (SYN, 0, 0, 1), b"", b""), 0), (0, _segment(SERVER, (SYN | ACK, 0, 1, 1), b"", b""), 0)]
    ends, now = [1, 1], 0
    for turn in (part for part in data.split(MARK) if len(part) > 1):
        how, side = turn[0], turn[0] & SERVER
        seq, cut = ends[side] + (1 << 2 * (how >> 5) if how & HOLE else 0), 20 if how & CUT else 0
        whole = _segment(side, (ACK, seq, ends[1 - side], 1), b"", turn[1:] + bytes(cut))
        ends[side], now = seq + len(turn) - 1 + cut, now + (4000 if how & PAUSE else 1)
        packets.append((now, whole[: len(whole) - cut], cut))
    return pcap(RAW_IP, packets)
