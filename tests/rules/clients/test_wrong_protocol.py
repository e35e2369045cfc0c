import pytest

from tests.support import pulsar
from tests.support.network import Network

HOST = "10.1.0.100"
HELLO, ALERT = b"\x16\x03\x01\x00\x40" + bytes(64), b"\x15\x03\x03\x00\x02\x02\x46"
GET, BAD_REQUEST = b"GET /metrics HTTP/1.1\r\n\r\n", b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n"
CONNECT = pulsar.command("CONNECT", client_version="Pulsar-Java-v4.2.4")
HEADERS = [b"PROXY TCP4 10.9.0.1 10.1.0.10 5000 6650\r\n", b"\r\n\r\n\0\r\nQUIT\n\x21\x11\x00\x0c" + bytes(12)]


def verdicts(port, says, answer=b"", times=3, plain_neighbour=False):
    network = Network()
    if plain_neighbour:
        pulsar.connect(network, "10.1.0.101", f"10.1.0.10:{port}")
    for _ in range(times):
        connection = network.connect(HOST, f"10.1.0.10:{port}")
        connection.exchange(says, answer)
        connection.server.fin()
    return [(f.severity, f.confidence, f.title) for f in network.diagnose(select=["wrong-protocol"]).findings]


@pytest.mark.parametrize(
    ("port", "says", "answer", "words"),
    [
        (6650, HELLO, b"", "TLS to"),
        *[(6650, header + HELLO, b"", "TLS to") for header in HEADERS],
        (6650, GET, b"", "HTTP to"),
        (6651, CONNECT, ALERT, "where TLS is"),
        (8080, CONNECT, BAD_REQUEST, "where HTTP is"),
    ],
)
def test_a_port_that_serves_something_else(port, says, answer, words):
    ((severity, confidence, title),) = verdicts(port, says, answer)
    assert (severity, confidence) == ("warning", "likely")
    assert words in title


def test_a_neighbour_shows_what_any_port_serves_and_one_probe_is_only_noted():
    assert verdicts(7000, HELLO, times=1, plain_neighbour=True)[0][:2] == ("info", "certain")


@pytest.mark.parametrize(
    ("port", "says", "answer"),
    [(6650, HELLO, HELLO), (6651, HELLO, ALERT), (6650, b"", b""), (6650, CONNECT, b""), (8080, HELLO, b"")],
    ids=["TLS is set up there", "a refused certificate", "a health check", "no backend", "some web server"],
)
def test_other_short_connections(port, says, answer):
    assert verdicts(port, says, answer) == []
