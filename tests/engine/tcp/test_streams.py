import pcapflow
from tests.support import pulsar, wireshark
from tests.support.tcp import CLIENT, silences


def reused_ports(network):
    for ending in ("fin", "rst", "ack", "fin"):
        getattr(pulsar.connect(network, CLIENT, port=40000).client, ending)()
        pulsar.connect(network, "10.1.0.101").close()
        network.wait(10)


def test_a_reused_port_is_a_new_connection_and_the_old_one_no_silence(network):
    reused_ports(network)
    t = network.tables()
    assert (t.connections["frames"].tolist(), silences(t)) == ([2] * 8, [])


def test_stream_numbers_are_wiresharks(network, tmp_path):
    reused_ports(network)
    path = tmp_path / "reuse.pcap"
    path.write_bytes(network.file())
    ours = pcapflow.load(path).points[0].commands[["packet", "stream"]].values.tolist()
    assert sorted(map(tuple, ours)) == wireshark.numbers(path, "tcp.len > 0", "frame.number", "tcp.stream")
