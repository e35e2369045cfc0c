import random
import struct

import pytest

from tests.support import bookkeeper, pulsar
from tests.support import zookeeper as zk
from tests.support.network import Network

HOST = "10.1.0.10"


@pytest.mark.parametrize("reply_first", [False, True])
def test_mid_stream_both_sides_are_read(reply_first):
    network = Network()
    connection = network.connect(HOST, "10.1.0.5:50000", handshake=False)
    if reply_first:
        connection.server.send(zk.reply(4))
    for xid in (5, 6):
        connection.exchange(zk.exists(xid, b"/ledgers"), zk.reply(xid, data=bytes(68)))
    t = network.tables()
    asked = t.zookeeper_frames[t.zookeeper_frames["from_client"]]
    assert (len(asked), (asked["reply"] >= 0).all()) == (2, True)
    assert t.connections["server"][0] == "10.1.0.5:50000"


@pytest.mark.parametrize("handshake", [False, True])
@pytest.mark.parametrize(
    "data",
    [
        bytes(500),
        random.Random(1).randbytes(50000),
        zk.frame(struct.pack(">hhih", 0, 3, 7, 0) + bytes(30)),
        zk.frame(struct.pack(">iii", 1, 3, 1) + b"/and more than it announced"),
    ],
    ids=["zeros", "noise", "kafka", "wrong-length"],
)
def test_other_traffic_on_its_port_is_not_taken_for_it(data, handshake):
    network = Network()
    network.connect(HOST, zk.SERVER, handshake=handshake).exchange(data, data)
    assert network.tables().connections["protocol"].isna().all()


def test_a_ping_in_a_payload_is_payload():
    network = Network()
    connection = network.connect(HOST, "10.1.0.21:3181", handshake=False)
    connection.exchange(bookkeeper.add(1, 0, pulsar.entry(zk.PING)), bookkeeper.added(1, 0))
    assert list(network.tables().connections["protocol"]) == ["bookkeeper"]


def test_a_break_in_its_framing_is_no_flaw():
    network = Network()
    zk.session(network, HOST).client.send(b"\xff" * 9, zk.PING)
    t = network.tables()
    assert t.flaws.empty
    assert list(t.zookeeper_frames["kind"])[-1] == "PING"
