from ipaddress import ip_address

import pytest

from pcapflow.protocols.proxy_header import proxy_header
from tests.support import pulsar
from tests.support.network import Network

SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"


def version_2(client, server, extensions=b""):
    rest = ip_address(client).packed + ip_address(server).packed + (5000).to_bytes(2) + (6650).to_bytes(2) + extensions
    return SIGNATURE + (b"\x21\x21" if ":" in client else b"\x21\x11") + len(rest).to_bytes(2) + rest


@pytest.mark.parametrize(
    ("header", "client"),
    [
        (b"PROXY TCP4 10.9.0.1 10.1.0.50 5000 6650\r\n", ("10.9.0.1", 5000)),
        (b"PROXY TCP6 FD00:0::1 fd00::2 5000 6650\r\n", ("fd00::1", 5000)),
        (b"PROXY UNKNOWN\r\n", None),
        (b"PROXY TCP4 10.9.0.999 10.1.0.50 5000 6650\r\n", None),
        (version_2("10.9.0.1", "10.1.0.50"), ("10.9.0.1", 5000)),
        (version_2("fd00::1", "fd00::2", b"\x02\x00\x01x"), ("fd00::1", 5000)),
        (version_2("::ffff:10.9.0.1", "::ffff:10.1.0.50"), ("10.9.0.1", 5000)),
        (SIGNATURE + b"\x20\x00\x00\x00", None),
        (SIGNATURE + b"\x21\x11\x00\x02ab", None),
    ],
)
def test_a_header_gives_its_size_and_any_client(header, client):
    assert proxy_header(header + pulsar.PING * 4)[:2] == (len(header), client)


def test_extensions_are_no_part_of_what_may_be_shared():
    assert b"canary" not in proxy_header(version_2("10.9.0.1", "10.1.0.50", b"\x02\x00\x06canary")).plain


def test_producers_and_connections_show_the_client_behind_the_proxy():
    network = Network()
    connection = network.connect("10.1.0.50", "10.1.0.10:6650")
    connection.client.send(version_2("fd00::1", "fd00::2"), pulsar.command("CONNECT", client_version="Pulsar-Go"))
    pulsar.create_producer(connection)
    capture = network.load()
    assert capture.connections[["client", "real_client"]].values.tolist() == [["10.1.0.50:40001", "[fd00::1]:5000"]]
    assert capture.producers["host"].tolist() == ["fd00::1"]
