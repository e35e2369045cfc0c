"""How a fuzzer's bytes stand for packets, segments and conversations. Any bytes are valid in each form."""

import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pcapflow.capture.files import File
from pcapflow.tcp.output import Delivery, Marks, Piece

CAPTURES = Path(__file__).parent.parent / "captures"
# A mark between parts survives insertions and deletions, where a length would not.
MARK = b"\xfe~|"
RAW_IP = 101
# Milliseconds since the last, route, flags, seq, ack, window, bytes of payload, and eight bytes of options.
SEGMENT = struct.Struct(">HBBIIHH8s")
# The bits of a route, and of the byte that opens each turn of a conversation.
SERVER, OTHER_CONNECTION, CUT, HOLE, NEW_BLOCK = 1, 2, 4, 8, 16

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


def segments_of(data: bytes) -> bytes:
    packets, now = [], 0
    for fields in SEGMENT.iter_unpack(data[: len(data) - len(data) % SEGMENT.size]):
        pause, route, flags, seq, ack, window, size, options = fields
        order = -1 if route & SERVER else 1
        hosts = (b"\x0a\0\0\x01", b"\x0a\0\0\x02")[::order]
        ports = (40000 + (route & OTHER_CONNECTION), 6650)[::order]
        size %= 1 << 14
        ip = struct.pack(">BxHH2xBB2x4s4s", 0x45, 48 + size, route >> 6, 64 - (route >> 3 & 7), 6, *hosts)
        tcp = struct.pack(">HHIIBBH4x8s", *ports, seq, ack, 0x70, flags, window, options)
        cut = size // 2 if route & CUT else 0
        now += pause
        packets.append((now, ip + tcp + bytes(size - cut), cut))
    return pcap(RAW_IP, packets)


def deliveries_of(data: bytes) -> Iterator[Delivery]:
    """The turns of one connection, as TCP would hand them upward."""
    ends = [0, 0]
    pieces: list[Piece] = []
    marks: list[tuple[int, int, int, int]] = []
    turns = [part for part in data.split(MARK) if len(part) > 1]
    for serial, turn in enumerate(turns, 1):
        how, half = turn[0], turn[0] & SERVER
        offset = ends[half] + (1 << 2 * (how >> 5) if how & HOLE else 0)
        pieces.append(Piece(half, offset, turn[1:], bool(how & CUT)))
        ends[half] = offset + len(turn) - 1 + 20 * bool(how & CUT)
        marks.append((half, ends[half], serial, serial * 10**6))
        if how & NEW_BLOCK or serial == len(turns):
            yield Delivery(pieces, Marks.of(np.array(marks)), Marks.of(np.array(marks)))
            pieces, marks = [], []
