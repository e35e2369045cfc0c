import random
import struct
from itertools import pairwise

import pytest

from tests.support import bookkeeper, pulsar
from tests.support.frames import commands, contents, described, lines
from tests.support.network import Network

# A payload may itself hold a frame of either protocol.
NESTED = pulsar.entry(pulsar.PING + bookkeeper.added(1, 1))
STREAMS = {
    "pulsar": [
        pulsar.command("CONNECT", client_version="v"),
        pulsar.PING,
        pulsar.send(0, NESTED),
        pulsar.flow(5),
        pulsar.send(1, pulsar.entry(bytes(700))),
        pulsar.ack(1, 2, 3),
        pulsar.PONG,
    ],
    "bookkeeper": [
        bookkeeper.add(7, 0, NESTED),
        bookkeeper.read(7, -1, 1),
        bookkeeper.add(7, 1, bytes(700)),
        bytes.fromhex("00000018 0a06 0803 1001 1805 a2060d 0807 10ffffffffffffffffff01"),
        bookkeeper.read(7, 0),
    ],
}


def opened(**options):
    network = Network()
    return network, network.connect("10.1.0.100", "10.1.0.10:12345", **options)


@pytest.mark.parametrize("protocol", STREAMS)
@pytest.mark.parametrize("seed", range(25))
def test_the_same_frames_however_the_stream_is_cut_reordered_or_repeated(protocol, seed):
    def seen(data, **options):
        return [(f.protocol, f.content.command, f.content.fields, f.content.wire()) for f in described(data, **options)]

    chance, data = random.Random(seed), b"".join(STREAMS[protocol])
    network, connection = opened()
    connection.client.send(data)
    wanted = seen(network.file())
    assert len(wanted) == len(STREAMS[protocol])

    cuts = sorted({0, len(data), *chance.sample(range(len(data)), chance.randint(1, 30)), *chance.sample(range(40), 4)})
    spans = list(pairwise(cuts))
    spans += [(start, chance.randint(start + 1, len(data))) for start in chance.sample(cuts[:-1], seed % 4)]
    spans.sort(key=lambda span: span[0] + chance.uniform(0, seed % 3 * 400))
    network, connection = opened(seq=chance.choice([1000, 2**32 - 300]))
    for start, end in spans:
        connection.client.packet("PA", data[start:end], seq=connection.client.seq + start)
    assert seen(network.file(), block_bytes=chance.choice([64, 200, 1000, 1 << 20])) == wanted


@pytest.mark.parametrize(
    "header",
    [b"PROXY TCP4 10.9.0.1 10.1.0.10 5000 6650\r\n", b"\r\n\r\n\0\r\nQUIT\n\x21\x11\x00\x0c" + bytes(range(12))],
)
def test_a_proxy_header_is_passed_over(header):
    network, connection = opened()
    connection.client.send(header, *STREAMS["pulsar"][:2])
    t = network.tables()
    assert commands(network) == ["CONNECT", "PING"]
    assert (len(t.flaws), t.connections["skipped_bytes"].sum()) == (0, 0)


FRAMES = {"SEND": pulsar.send, "ADD_ENTRY": lambda number: bookkeeper.add(7, number)}


def numbers(network):
    return [content.fields.get("sequence_id", content.fields.get("entry")) for content in contents(network)]


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
@pytest.mark.parametrize("missed", [1, 9, 40])
def test_a_late_start_finds_the_next_frame(make, missed):
    network, connection = opened(handshake=False)
    connection.client.send(make(0)[missed:], make(1), make(2))
    assert numbers(network) == [1, 2]
    assert network.tables().flaws.empty


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
@pytest.mark.parametrize(("kept", "wanted"), [(0, [0, 3]), (5, [0, 3]), (60, [0, 1, 3])])
def test_a_hole_costs_only_the_frames_it_touches(make, kept, wanted):
    network, connection = opened()
    connection.client.send(make(0), make(1)[:kept])
    connection.client.send(make(1)[kept:], make(2)[:20])
    del network.packets[-2]
    connection.client.send(make(2)[20:], make(3))
    assert numbers(network) == wanted
    assert network.tables().flaws.empty


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
@pytest.mark.parametrize("garbage", [b"\xff" * 30, bytes(30), struct.pack(">II", 2**31, 8) + b"\x08\x06"])
def test_garbage_is_one_flaw(make, garbage):
    network, connection = opened()
    connection.client.send(make(0), garbage, make(1))
    t = network.tables()
    assert numbers(network) == [0, 1]
    assert (list(t.flaws["kind"]), t.connections["skipped_bytes"].sum()) == (["LENGTH"], len(garbage))


def test_a_damaged_length_does_not_swallow_later_frames():
    network, connection = opened()
    connection.client.send(pulsar.PING, b"\x01" + pulsar.flow(1)[1:], pulsar.PONG)
    assert commands(network) == ["PING", "PONG"]


def test_an_entry_id_that_looks_like_a_header_is_no_frame():
    network, connection = opened()
    connection.client.send(bookkeeper.add(7, 513))
    connection.client.send(bookkeeper.add(7, 514)[:20])
    del network.packets[-2]
    connection.client.send(bookkeeper.add(7, 514)[20:50])
    assert network.tables().flaws.empty


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
@pytest.mark.parametrize("snap", range(66, 130, 7))
def test_a_snap_length_leaves_cut_frames_and_no_flaws(make, snap):
    network, connection = opened()
    for number in range(3):
        connection.client.send(make(number))
    found = lines(network, snap)
    assert len(found) == 3 or snap < 54 + 16
    assert all(f"cut after {snap - 54} of" in line for line in found if snap - 54 < len(make(0)))
    assert network.tables(snap=snap).flaws.empty


@pytest.mark.parametrize(("opening", "name"), [(b"\x16\x03\x01\x02\x00", "tls"), (b"GET / HTTP/1.1\r\n", "http")])
def test_other_protocols_are_named_and_not_searched(opening, name):
    network, connection = opened()
    connection.client.send(opening, pulsar.PING)
    assert (list(network.tables().connections["protocol"]), commands(network)) == ([name], [])
