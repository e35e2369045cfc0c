"""One small conversation, and the ways in which a file can hold it."""

import functools
import struct

from tests.support import pulsar
from tests.support.network import Network, load, pcap

SENDS = 5


@functools.cache
def conversation(six=False):
    """Pairs of time and Ethernet frame."""
    network = Network()
    connection = pulsar.connect(network, *(("fd00::2", "[fd00::1]:6650") if six else ("10.1.0.100",)))
    pulsar.create_producer(connection)
    for number in range(SENDS):
        stored = pulsar.entry(bytes(range(200)), sequence_id=number)
        connection.exchange(pulsar.send(number, stored), pulsar.receipt(number, 7, number))
    connection.close()
    return [(time_ns, data) for time_ns, data, _ in network.packets]


def decoded(capture):
    (t,) = capture.points
    assert len(t.sends) == SENDS
    return t.frame_counts, t.sends["time_ns"].tolist(), t.connections[["client", "server", "frames"]].values.tolist()


@functools.cache
def plain(six=False):
    return decoded(load(pcap(conversation(six))))


def classic(packets, order="<", magic=0xA1B2C3D4, tick_ns=1000, extra=b""):
    records = (
        struct.pack(f"{order}4I", time_ns // 10**9, time_ns % 10**9 // tick_ns, len(data), len(data)) + extra + data
        for time_ns, data in packets
    )
    return struct.pack(f"{order}IHHiIII", magic, 2, 4, 0, 0, 65535, 1) + b"".join(records)


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    size = struct.pack(f"{order}I", len(body) + 12)
    return struct.pack(f"{order}I", kind) + size + body + size


def section(packets, order="<"):
    """A pcapng section. Packets alternate between Ethernet in microseconds and raw IP in nanoseconds."""
    parts = [
        block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1), order),
        block(1, struct.pack(f"{order}HHI", 1, 0, 0), order),
        block(1, struct.pack(f"{order}HHIHHB3xI", 101, 0, 0, 9, 1, 9, 0), order),
    ]
    for number, (time_ns, frame) in enumerate(packets):
        ticks, data = (time_ns, frame[14:]) if number % 2 else (time_ns // 1000, frame)
        header = struct.pack(f"{order}5I", number % 2, *divmod(ticks, 2**32), len(data), len(data))
        parts.append(block(6, header + data, order))
    return b"".join(parts)
