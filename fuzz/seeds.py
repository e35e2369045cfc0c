"""Cut small first inputs for every target from the project's captures: `python -m fuzz.seeds FOLDER`."""

import bz2
import gzip
import hashlib
import lzma
import struct
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cramjam

from fuzz.inputs import CAPTURES, MARK, RAW_IP, SEGMENT, pcap
from fuzz.targets import sample_frames
from pcapflow.capture.files import File
from pcapflow.capture.segments import Segments, read_segments
from pcapflow.filter.fields import common_fields
from pcapflow.pipeline.blocks import Block, Pipeline, Reading
from tests.support.network import Network
from tests.support.pulsar import PING, PONG
from tests.support.tls import NO_ENCRYPT_THEN_MAC, Peers

Seeds = Iterator[tuple[str, bytes]]  # target, input

_SOURCES = (
    "careless-clients",
    "geo-duplicates",
    "key-faults-java",
    "healthy-mixed",
    "healthy-tls",
    "mixed-key-batches-zstd",
    "full-disk-lost-session",
    "bad-paths-app100",
)
_LARGEST_FRAME = 2000
_TLS_BYTES = 6000
_CIPHERS = (
    (None, 0),  # TLS 1.3
    ("ECDHE-ECDSA-AES128-GCM-SHA256", 0),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", 0),
    ("ECDHE-ECDSA-AES128-SHA256", 0),
    ("ECDHE-ECDSA-AES128-SHA", NO_ENCRYPT_THEN_MAC),
)


def _packets(segments: Segments) -> Seeds:
    data = segments.wire.data
    packets = [bytes(data[segments.ip[row] : segments.payload[row] + segments.captured[row]]) for row in range(4)]
    classic = pcap(RAW_IP, [(at, packet, 0) for at, packet in enumerate(packets)])
    blocks = [
        (0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)),
        (1, struct.pack("<HxxIHHB3xHHq", RAW_IP, 0, 9, 1, 6, 14, 8, 0)),
        *((6, struct.pack("<5I", 0, 400_000, 0, len(p), len(p)) + p + bytes(-len(p) % 4)) for p in packets),
        (5, struct.pack("<I8xHHQ", 0, 5, 8, 1)),
        (10, b"KSLT" + bytes(4)),
    ]
    modern = b"".join(struct.pack(f"<II{len(b)}sI", kind, len(b) + 12, b, len(b) + 12) for kind, b in blocks)
    for pack in (bytes, gzip.compress, bz2.compress, lzma.compress, cramjam.zstd.compress, cramjam.lz4.compress):
        yield from (("files", bytes(pack(file))) for file in (classic, modern))

    def ipv4(protocol: int, body: bytes, fragment: int = 0) -> bytes:
        return struct.pack(">BxHHHBB2x", 0x45, 20 + len(body), 1, fragment, 64, protocol) + packet[12:20] + body

    def ipv6(protocol: int, body: bytes) -> bytes:
        return struct.pack(">B3xHBB", 0x60, len(body), protocol, 64) + packet[12:20] * 4 + body

    packet = packets[0]
    tcp, ethernet = packet[20:], bytes(12) + b"\x81\0\0\x01\x08\0" + packet
    for link_type, *some in (
        (1, ethernet),
        (113, bytes(2) + ethernet),
        (239, b"\x02\0\0\0\x04\0\x09\0" + packet),
        (276, b"\x08" + bytes(19) + packet),
        (RAW_IP, *packets),
        (RAW_IP, ipv4(17, b"\0\0\x12\xb5\0\0\0\0\x08" + bytes(7) + ethernet)),
        (RAW_IP, ipv4(47, b"\x10\0\x88\xbe" + bytes(12) + ethernet)),
        (RAW_IP, ipv4(6, tcp[:16], 0x2000), ipv4(6, tcp[16:], 2)),
        (RAW_IP, ipv6(44, b"\x06\0\0\x01\0\0\0\x01" + tcp[:16]), ipv6(44, b"\x06\0\0\x10\0\0\0\x01" + tcp[16:])),
    ):
        yield "headers", link_type.to_bytes(2) + MARK.join(b"\0" + one for one in some)


def _connections(s: Segments) -> Seeds:
    rows = defaultdict(list)
    for row in range(min(len(s), 3000)):
        rows[frozenset((s.source[row], s.target[row]))].append(row)
    for own in list(rows.values())[:6]:
        packed = [
            SEGMENT.pack(
                1,
                int(s.source[row] != s.source[own[0]]),
                *(column[row] for column in (s.flags, s.seq, s.ack, s.window, s.length)),
                bytes(s.wire.data[s.tcp[row] + 20 : s.payload[row]]),
            )
            for row in own
        ]
        yield from (("reassembly", b"".join(part)) for part in (packed[:30], packed[-30:]))


def _turns(block: Block, stream: int) -> list[bytes]:
    return [bytes([piece.half & 1]) + piece.data for piece in block.wire if piece.half >> 1 == stream]


def _conversations(file: File) -> Seeds:
    pipeline = Pipeline([file], Reading())
    block = next(pipeline.blocks())
    for name, frames in block.frames.items():
        kinds: defaultdict[int, dict[bytes, bytes]] = defaultdict(dict)
        for row in range(len(frames)):
            frame = bytes(frames.wire.data[frames.start[row] : frames.start[row] + frames.captured[row]])
            if len(frame) <= _LARGEST_FRAME:
                turn = bytes([int(not frames.from_client[row])]) + frame
                kinds[frames.stream[row]].setdefault(turn[:1] + frame[8:10] + bytes([len(frame) // 16]), turn)
        yield from ((name, MARK.join(list(turns.values())[:12])) for turns in list(kinds.values())[:10])
    for stream in list(pipeline.tls.sessions)[:8]:
        yield "tls", MARK.join(((CAPTURES / "healthy-tls.keylog").read_bytes(), *_turns(block, stream)))[:_TLS_BYTES]


def _other_ciphers() -> Seeds:
    """Whole conversations that are small enough, in each way of sealing a record."""
    for cipher, options in _CIPHERS:
        with tempfile.TemporaryDirectory() as folder:
            network, peers = Network(), Peers(Path(folder), cipher, options)
            secured = peers.secure(network.connect("10.0.0.1", "10.0.0.2:6651"))
            for _ in range(3):
                secured.exchange(PING, PONG)
            block = next(Pipeline([File("tls", str(peers.save(network)))], Reading()).blocks())
            yield "tls", MARK.join((peers.keylog.read_bytes(), *_turns(block, 0)))


def _filters() -> Seeds:
    for name, field in common_fields().items():
        value = next((value for frame in sample_frames() for value in field.values(frame)), 1)
        yield "filters", f'{name} >= "{value}" || !({name} in {{{value}, 1..2}})'.encode()
    yield "filters", rb'pulsar.topic matches "a.*\x41" and not ip.addr == 10.0.0.0/8 or pulsar.topic contains r"b"'


def seeds(sources: tuple[str, ...] = _SOURCES) -> Seeds:
    for source in sources:
        file = File(source, str(CAPTURES / f"{source}.pcap.zst"))
        segments = next(read_segments([file], []))
        yield from (*_packets(segments), *_connections(segments), *_conversations(file))
    yield from (*_other_ciphers(), *_filters())


if __name__ == "__main__":
    for target, seed in seeds():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
