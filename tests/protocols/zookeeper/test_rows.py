from tests.support import zookeeper as zk
from tests.support.network import Network

HOST = "10.1.0.10"


def test_a_session_on_any_port():
    network = Network()
    connection = zk.session(network, HOST, server="10.1.0.5:999")
    connection.exchange(zk.PING, zk.PONG)
    connection.exchange(zk.exists(1), zk.reply(1, -112))
    connection.client.send(zk.CLOSE)
    t = network.tables()
    frames = t.zookeeper_frames
    assert list(frames["kind"]) == ["CONNECT", "CONNECT", "PING", "PING", "OTHER", "EXPIRED", "CLOSE"]
    assert (frames["session"][1], frames["timeout_ms"][1]) == (77, 30000)
    assert list(t.connections["protocol"]) == ["zookeeper"]
    assert t.frame_counts == {"pulsar": {}, "bookkeeper": {}}
