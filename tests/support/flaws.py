"""Do to a capture what clocks, rings, taps and mergecap do. Packets are pairs of time and Ethernet frame."""

import struct

from tests.support import pulsar
from tests.support.capture_files import block
from tests.support.network import START_NS, Network

SECOND = 10**9
BROKER, APP, OTHER = "10.1.0.10", "10.2.0.100", "10.2.0.101"


def publishing(routers=0, pause_s=0.0):
    """Two clients publish for 12 s. The broker may take `pause_s` over one SEND, which its kernel acknowledges."""
    network = Network()
    connections = [pulsar.connect(network, host, routers=routers) for host in (APP, OTHER)]
    for connection in connections:
        pulsar.create_producer(connection)
    for number in range(40):
        for connection in connections:
            connection.client.send(pulsar.send(number))
        network.wait(pause_s if number == 20 else 0.003)
        for place, connection in enumerate(connections):
            connection.server.send(pulsar.receipt(number, 7, 2 * number + place))
        network.wait(0.3)
    return network


def seen(network, at=None):
    return [
        (time_ns, network._with_ttl_at(at, data)) for time_ns, data, hosts in network.packets if at in (None, *hosts)
    ]


def stamped(packets, tick_ns=10**6, clock=lambda time_ns, frame: time_ns):
    """With TCP timestamps, which go by `clock`. For IPv4 packets that have no options."""

    def one(time_ns, frame):
        option = struct.pack(">3I", 0x0101080A, (clock(time_ns, frame) - START_NS) // tick_ns + 5000, 0)
        length = (int.from_bytes(frame[16:18]) + 12).to_bytes(2)
        return time_ns, frame[:16] + length + frame[18:46] + b"\x80" + frame[47:54] + option + frame[54:]

    return [one(*packet) for packet in packets]


def stepped(packets, at, step_s):
    return [*packets[:at], *((time_ns + round(step_s * SECOND), data) for time_ns, data in packets[at:])]


def tapped(packets, late_s, requests=True):
    def late_ns(frame):
        return round(late_s * SECOND) if (frame[34:36] > frame[36:38]) == requests else 0

    return sorted(((time_ns + late_ns(data), data) for time_ns, data in packets), key=lambda packet: packet[0])


def interleaved(*captures):
    """Each packet with the place of its capture."""
    return sorted(((t, data, n) for n, own in enumerate(captures) for t, data in own), key=lambda packet: packet[0])


def pcapng(packets, program):
    """From triples of time, frame and interface."""
    name = struct.pack("<HH", 4, len(program)) + program + bytes(-len(program) % 4 + 4)
    parts = [block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1) + name)]
    parts += [block(1, struct.pack("<HHI", 1, 0, 0))] * (1 + max(interface for *_, interface in packets))
    for time_ns, data, interface in packets:
        parts.append(
            block(6, struct.pack("<5I", interface, *divmod(time_ns // 1000, 2**32), len(data), len(data)) + data)
        )
    return b"".join(parts)
