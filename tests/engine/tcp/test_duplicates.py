import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import CookedLinuxV2

import pcapflow
from tests.support import wireshark
from tests.support.network import load, pcap
from tests.support.pulsar import PING
from tests.support.tcp import CLIENT, kinds


def routed(ip):
    ip.ttl -= 1
    return [ip]


def translated(ip):
    setattr(ip, "src" if ip.src == CLIENT else "dst", "192.0.2.9")
    return [ip]


def cut_in_two(ip):
    data, halves = bytes(ip[TCP].payload), [ip.copy(), ip.copy()]
    for half, at, part in zip(halves, (0, 5), (data[:5], data[5:]), strict=True):
        half[TCP].remove_payload()
        half[TCP].add_payload(part)
        half.seq, half.len = ip.seq + at, None
    return halves if data else [ip]


@pytest.mark.parametrize("forward", [routed, translated, cut_in_two])
def test_packets_seen_on_two_interfaces_are_decoded_once(network, talk, forward):
    talk.client.send(PING, lost=True)
    talk.client.repeat(lost=False)
    talk.close()
    packets = [
        (time_ns + 1000 * n, bytes(CookedLinuxV2(proto=0x800, ifindex=2 + bool(n)) / ip))
        for time_ns, frame, _ in network.packets
        for n, ip in enumerate([IP(frame[14:]), *forward(IP(frame[14:]))])
    ]
    t, once = load(pcap(packets, 276)).points[0], network.tables()
    assert (kinds(t), t.frame_counts) == (kinds(once), once.frame_counts)
    assert t.connections["packets"].sum() == len(packets)
    assert t.connections["duplicates"].sum() == len(packets) - len(network.packets)


def test_a_file_that_mergecap_doubled(network, talk, tmp_path):
    (tmp_path / "once").write_bytes(network.file())
    wireshark.tool("mergecap", "-w", tmp_path / "twice", tmp_path / "once", tmp_path / "once")
    t = pcapflow.load(tmp_path / "twice").points[0]
    assert (kinds(t), t.connections.loc[0, ["frames", "duplicates"]].tolist()) == ([], [2, len(network.packets)])
