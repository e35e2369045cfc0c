import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from tests.support.headers import ip_frame, tcp_segment

ETHERNET = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")


@pytest.mark.parametrize(("flags", "options"), [("S", [("MSS", 1460), ("WScale", 7)]), ("PA", []), ("FRAUEC", [])])
@pytest.mark.parametrize(
    "ip", [IP(src="10.0.0.1", dst="10.0.0.2", ttl=61, id=9, chksum=0), IPv6(src="fd00::1", dst="fd00::2", hlim=61)]
)
def test_a_packet_is_as_scapy_builds_it(ip, flags, options):
    tcp = TCP(sport=40000, dport=6650, seq=5, ack=7 * ("A" in flags), flags=flags, window=3, options=options, chksum=0)
    ours = ip_frame(ip.src, ip.dst, 61, 9, tcp_segment(40000, 6650, 2**32 + 5, 7, flags, 3, options) + b"data")
    assert ours == bytes(ETHERNET / ip / tcp / b"data")
