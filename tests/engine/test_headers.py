import struct

import pytest
from scapy.contrib.erspan import ERSPAN_II, ERSPAN_III
from scapy.contrib.geneve import GENEVE, GeneveOptions
from scapy.contrib.mpls import MPLS
from scapy.layers import inet6
from scapy.layers.inet import GRE, IP, UDP, IPOption_RR, fragment
from scapy.layers.inet6 import IPv6
from scapy.layers.ipsec import AH
from scapy.layers.l2 import CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Ether
from scapy.layers.ppp import PPPoE
from scapy.layers.vxlan import VXLAN

import pcapflow
from tests.support import pulsar, wireshark
from tests.support.capture_files import conversation, decoded, plain
from tests.support.network import Network, load, pcap


def ether(**fields):
    return Ether(src="02:00:00:00:00:03", dst="02:00:00:00:00:04", **fields)


def outer(**fields):
    return ether() / IP(src="192.0.2.1", dst="192.0.2.2", **fields)


def kind(frame):
    return int.from_bytes(frame[12:14])


def is_six(frame):
    return kind(frame) == 0x86DD


# Link type, and what becomes of an Ethernet frame.
WRAPPINGS = {
    "padding": (1, lambda f: f + bytes(10)),
    "VLAN stack": (1, lambda f: ether() / Dot1AD() / Dot1Q() / Dot1Q(type=kind(f)) / f[14:]),
    "MPLS": (1, lambda f: ether() / MPLS(label=20, s=0) / MPLS(label=21, s=1) / f[14:]),
    "pseudowire": (1, lambda f: ether() / MPLS(label=21, s=1) / (bytes(4) + f)),
    "PPPoE": (1, lambda f: ether() / PPPoE() / ((b"\0\x57" if is_six(f) else b"\0\x21") + f[14:])),
    "cooked": (113, lambda f: CookedLinux(proto=kind(f)) / f[14:]),
    "cooked v2": (276, lambda f: CookedLinuxV2(proto=kind(f)) / f[14:]),
    "raw IP": (101, lambda f: f[14:]),
    "loopback": (0, lambda f: struct.pack("<I", 30 if is_six(f) else 2) + f[14:]),
    "OpenBSD loopback": (108, lambda f: struct.pack(">I", 24 if is_six(f) else 2) + f[14:]),
    "NFLOG": (239, lambda f: struct.pack("<B3xHH4xHH", 10 if is_six(f) else 2, 5, 10, len(f) - 10, 9) + f[14:]),
    "PKTAP": (258, lambda f: struct.pack("<3I96x", 108, 1, 1) + f),
    "VXLAN": (1, lambda f: outer() / UDP(sport=5, dport=4789) / VXLAN(flags=8) / f),
    "Linux VXLAN": (1, lambda f: outer() / UDP(sport=5, dport=8472) / VXLAN(flags=8) / f),
    "Geneve": (1, lambda f: outer() / UDP(sport=5) / GENEVE(proto=0x6558, options=GeneveOptions(data=bytes(4))) / f),
    "GRE": (1, lambda f: outer() / GRE(proto=kind(f), chksum_present=1, key_present=1) / f[14:]),
    "GRE bridge": (1, lambda f: outer() / GRE(proto=0x6558) / f),
    "ERSPAN I": (1, lambda f: outer() / GRE(proto=0x88BE) / f),
    "ERSPAN II": (1, lambda f: outer() / GRE(proto=0x88BE, seqnum_present=1) / ERSPAN_II() / f),
    "ERSPAN III": (1, lambda f: outer() / GRE(proto=0x22EB, seqnum_present=1) / ERSPAN_III() / f),
    "IP in IP": (1, lambda f: outer(proto=41 if is_six(f) else 4) / f[14:]),
    "IP in IPv6": (1, lambda f: ether() / IPv6(src="fd09::1", dst="fd09::2", nh=41 if is_six(f) else 4) / f[14:]),
}


def same_as_plain(packets, six=False, link_type=1):
    capture = load(pcap(((time_ns, bytes(data)) for time_ns, data in packets), link_type))
    return (decoded(capture), capture.warnings) == (plain(six), [])


@pytest.mark.parametrize("six", [False, True])
@pytest.mark.parametrize("name", WRAPPINGS)
def test_link_layers_and_tunnels(name, six):
    link_type, wrap = WRAPPINGS[name]
    assert same_as_plain([(time_ns, wrap(frame)) for time_ns, frame in conversation(six)], six, link_type)


def cut_and_missed(capture):
    (t,) = capture.points
    return t.connections[["cut_bytes", "missed_bytes"]].sum().tolist(), t.frame_counts


@pytest.mark.parametrize("six", [False, True])
@pytest.mark.parametrize("name", [name for name in WRAPPINGS if name != "padding"])
def test_a_mirror_that_cuts_packets_is_like_a_snap_length(name, six):
    link_type, wrap = WRAPPINGS[name]
    mirrored = load(pcap(((time_ns, bytes(wrap(frame[:128]))) for time_ns, frame in conversation(six)), link_type))
    (cut, missed), frames = cut_and_missed(load(pcap(conversation(six), snap=128)))
    assert (cut > 0, missed) == (True, 0)
    assert cut_and_missed(mirrored) == ([cut, 0], frames)


def test_what_trails_a_tunnel_packet_does_not_fill_the_cut():
    wrap = WRAPPINGS["VXLAN"][1]
    trailed = load(pcap((time_ns, bytes(wrap(frame[:128])) + b"\xff" * 16) for time_ns, frame in conversation()))
    assert cut_and_missed(trailed) == cut_and_missed(load(pcap(conversation(), snap=128)))


def parts(six):
    """Time, a fresh IP header, and the TCP segment's bytes."""
    for number, (time_ns, frame) in enumerate(conversation(six)):
        ip = Ether(frame).payload
        header = IPv6(src=ip.src, dst=ip.dst) if six else IP(src=ip.src, dst=ip.dst, id=number + 1, proto=6)
        yield time_ns, header, frame[54 if six else 34 :]


def test_ipv4_options():
    def with_options(ip):
        ip.options = [IPOption_RR(routers=["192.0.2.1"])]
        return ip

    assert same_as_plain((time_ns, ether() / with_options(ip) / tcp) for time_ns, ip, tcp in parts(False))


@pytest.mark.parametrize(
    "headers",
    [
        inet6.IPv6ExtHdrHopByHop() / inet6.IPv6ExtHdrRouting(addresses=["fd09::1"]) / inet6.IPv6ExtHdrDestOpt(nh=6),
        inet6.IPv6ExtHdrFragment(nh=6),
        AH(nh=6, payloadlen=4, icv=bytes(12)),
    ],
    ids=["options", "atomic fragment", "authentication"],
)
def test_ipv6_extension_headers(headers):
    assert same_as_plain(((time_ns, ether() / ip / headers / tcp) for time_ns, ip, tcp in parts(True)), six=True)


def fragments(six):
    for number, (time_ns, ip, tcp) in enumerate(parts(six)):
        if six:
            cuts = range(0, len(tcp), 96)
            headers = (inet6.IPv6ExtHdrFragment(nh=6, id=number, offset=n // 8, m=n != cuts[-1]) for n in cuts)
            pieces = [ip / header / tcp[n : n + 96] for n, header in zip(cuts, headers, strict=True)]
        else:
            pieces = fragment(ip / tcp, 96)
        yield [(time_ns, bytes(ether() / piece)) for piece in pieces]


@pytest.mark.parametrize("six", [False, True])
@pytest.mark.parametrize(
    "arrange", [list, reversed, lambda pieces: pieces[:-1] + pieces], ids=["in order", "reversed", "repeated"]
)
def test_fragments(six, arrange):
    assert same_as_plain((piece for pieces in fragments(six) for piece in arrange(pieces)), six)


def test_a_fragmented_tunnel_packet():
    def wrapped(number, frame):
        ip = IP(src="192.0.2.1", dst="192.0.2.2", id=number)
        return fragment(ip / UDP(sport=5, dport=4789) / VXLAN(flags=8) / frame, 128)

    numbered = enumerate(conversation())
    assert same_as_plain((time_ns, ether() / part) for n, (time_ns, frame) in numbered for part in wrapped(n, frame))


def test_a_fragmented_segment_has_the_packet_number_that_wireshark_gives_it(tmp_path):
    path = tmp_path / "fragments.pcap"
    path.write_bytes(pcap(piece for pieces in fragments(False) for piece in reversed(pieces)))
    theirs = wireshark.numbers(path, "tcp.len > 200", "frame.number")
    assert [(packet,) for packet in pcapflow.load(path).points[0].sends["packet"]] == theirs


@pytest.mark.parametrize("ends", [("10.1.0.100", "10.1.0.10:6650"), ("fd00::2", "[fd00::1]:6650")])
def test_big_tcp_leaves_the_ip_length_at_zero(ends):
    network = Network()
    client = pulsar.connect(network, *ends).client
    data = pulsar.send(0, pulsar.entry(bytes(150_000)))
    client.packet("PA", advance=len(data))
    time_ns, frame, hosts = network.packets.pop()
    at = 18 if is_six(frame) else 16
    network.packets.append((time_ns, frame[:at] + bytes(2) + frame[at + 2 :] + data, hosts))
    assert network.tables().frame_counts["pulsar"]["SEND"] == 1


@pytest.mark.parametrize(
    ("data", "warning"),
    [
        (pcap(conversation(), link_type=105), "link type 105"),
        (pcap(conversation(), snap=40), "snap length"),
        (pcap((t, bytes(WRAPPINGS["VXLAN"][1](f[:40]))) for t, f in conversation()), "before the end of their TCP"),
        (pcap((t, f[:12] + b"\x81\0\0\1" * 500 + f[12:]) for t, f in conversation()), "more than 32 headers"),
    ],
    ids=["link type", "snap length", "mirror", "endless headers"],
)
def test_packets_that_cannot_be_read_are_not_left_out_in_silence(data, warning):
    capture = load(data)
    assert capture.summary["tcp_packets"] == 0
    assert warning in capture.warnings[0]
