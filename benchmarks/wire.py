"""TCP conversations, written straight to a capture file. scapy would take an hour over ten million packets."""

import random
import socket
import struct
from typing import BinaryIO

_SYN, _ACK, _PUSH = 0x02, 0x10, 0x08
_MSS = 1448
_START_US = 1_800_000_000 * 10**6
_ETHERNET = bytes.fromhex("020000000001 020000000002 0800")
_TIMESTAMPS = bytes.fromhex("0101080a")
_SYN_OPTIONS = bytes.fromhex("020405b4 01030307 01010402")  # MSS, window scale, SACK permitted
# Checksums stay zero, as wrong as those of any host that leaves them to its network card.
_HEADERS = struct.Struct(">16sH4xBB2x12sIIBBH4x4sII")
_RECORD = struct.Struct("<IIII")
_BEFORE_LENGTH = _ETHERNET + b"\x45\x00"

Address = tuple[str, int]


class End:
    """One end of a connection."""

    peer: "End"

    def __init__(self, own: Address, other: Address) -> None:
        self.route = socket.inet_aton(own[0]) + socket.inet_aton(other[0]) + struct.pack(">HH", own[1], other[1])
        self.sequence = random.Random(self.route).getrandbits(32)
        self.clock_ms = 0


class Wire:
    """A healthy network, as pcap. Packets are 15 µs apart unless the conversation waits."""

    def __init__(self, file: BinaryIO) -> None:
        self.now_us = _START_US
        self.packets = 0
        self._write = file.write
        self._begin()

    def wait(self, seconds: float) -> None:
        self.now_us += round(seconds * 1e6)

    def connect(self, own: Address, other: Address) -> End:
        client, server = End(own, other), End(other, own)
        client.peer, server.peer = server, client
        self._packet(client, client.sequence - 1, 0, flags=_SYN, options=_SYN_OPTIONS)
        self._packet(server, server.sequence - 1, client.sequence, flags=_SYN | _ACK, options=_SYN_OPTIONS)
        self.acknowledge(client)
        return client

    def acknowledge(self, end: End) -> None:
        self._packet(end, end.sequence, end.peer.sequence)

    def send(self, end: End, data: bytes) -> None:
        if len(data) <= _MSS:
            self._packet(end, end.sequence, end.peer.sequence, data, _ACK | _PUSH)
        else:
            self._flight(end, [(end.sequence + at, data[at : at + _MSS]) for at in range(0, len(data), _MSS)])
        end.sequence += len(data)

    def exchange(self, end: End, request: bytes, reply: bytes) -> None:
        self.send(end, request)
        self.send(end.peer, reply)
        self.acknowledge(end)

    def _flight(self, end: End, segments: list[tuple[int, bytes]]) -> None:
        for count, (sequence, data) in enumerate(segments, 1):
            self._packet(end, sequence, end.peer.sequence, data)
            if count % 4 == 0:
                self._packet(end.peer, end.peer.sequence, sequence + len(data))

    def _packet(
        self, end: End, sequence: int, ack: int, data: bytes = b"", flags: int = _ACK, options: bytes = b""
    ) -> None:
        self.now_us += 15
        self.packets += 1
        end.clock_ms = (self.now_us - _START_US) // 1000 + 1
        # fmt: off
        headers = _HEADERS.pack(
            _BEFORE_LENGTH, 52 + len(options) + len(data), 64, 6, end.route,
            sequence & 0xFFFFFFFF, ack & 0xFFFFFFFF, 128 + 4 * len(options), flags, 32768,
            _TIMESTAMPS, end.clock_ms, end.peer.clock_ms,
        )
        # fmt: on
        self._record(headers + options + data)

    def _begin(self) -> None:
        self._write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 1))

    def _record(self, packet: bytes) -> None:
        size = len(packet)
        self._write(_RECORD.pack(self.now_us // 1_000_000, self.now_us % 1_000_000, size, size) + packet)


class LossyWire(Wire):
    """In each flight, one segment in ten is overtaken, and one in ten is lost before or after the point of capture."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._random = random.Random(0)

    def _flight(self, end: End, segments: list[tuple[int, bytes]]) -> None:
        late: list[tuple[int, bytes, float]] = []
        for sequence, data in segments:
            luck = self._random.random()
            if luck >= 0.15:
                self._packet(end, sequence, end.peer.sequence, data)
            if luck < 0.2:
                late.append((sequence, data, 0 if luck < 0.1 else 0.004))
            elif late:
                self._packet(end.peer, end.peer.sequence, late[0][0])
        for sequence, data, delay_s in late:
            self.wait(delay_s)
            self._packet(end, sequence, end.peer.sequence, data)


class TunnelledWire(Wire):
    """A healthy network inside VXLAN, as pcapng."""

    _OUTER = struct.Struct(">16sH4xBB2x8sHHH2xII")
    _NODES = socket.inet_aton("192.168.0.1") + socket.inet_aton("192.168.0.2")

    def _begin(self) -> None:
        self._block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))
        self._block(1, struct.pack("<HHI", 1, 0, 262144))

    def _record(self, packet: bytes) -> None:
        size = len(packet)
        outer = self._OUTER.pack(_BEFORE_LENGTH, 36 + size, 64, 17, self._NODES, 50000, 4789, 16 + size, 8 << 24, 256)
        size += len(outer)
        self._block(6, struct.pack("<5I", 0, *divmod(self.now_us, 2**32), size, size) + outer + packet)

    def _block(self, kind: int, body: bytes) -> None:
        body += bytes(-len(body) % 4)
        self._write(struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12))
