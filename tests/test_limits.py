"""Input past each limit is refused or left out, and the report says so without blaming a sender or the capture."""

import struct
import sys

import pytest
from click.testing import CliRunner
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether

from pcapflow.cli import main
from pcapflow.model import limits
from pcapflow.model.errors import InputError
from tests.support import pulsar
from tests.support.network import START_NS, Network, pcap


@pytest.fixture
def lower(monkeypatch):
    def lowered(name, value):
        for module in [module for key, module in sys.modules.items() if key.startswith("pcapflow.")]:
            if name in vars(module):
                monkeypatch.setattr(module, name, value)

    # Modules that were first imported under a lowered limit would keep it.
    Network().diagnose()
    return lowered


@pytest.fixture
def network():
    return Network()


@pytest.fixture
def talk(network):
    return pulsar.connect(network, "10.2.0.1")


@pytest.fixture
def printed(tmp_path):
    def run(data, command="analyze", *options):
        (tmp_path / "a.pcap").write_bytes(data)
        result = CliRunner().invoke(main, [command, str(tmp_path / "a.pcap"), *options])
        assert result.exit_code == 0, result.output
        return " ".join(result.output.split())

    return run


def after(network, packets):
    return network.file() + pcap([(network.now_ns, bytes(packet)) for packet in packets])[24:]


def test_a_record(network, talk, printed):
    size = limits.MAX_RECORD_BYTES + 1
    text = printed(network.file() + struct.pack("<4I", START_NS // 10**9, 0, size, size))
    assert "claims to be 16,777,217 bytes long; pcapflow reads up to 16 MiB. Only its first 7 packets" in text


@pytest.mark.parametrize(("tunnels", "told"), [(8, False), (limits.MAX_HEADERS, True)])
def test_tunnels(network, talk, printed, tunnels, told):
    packet = IP(src="10.0.0.1", dst="10.0.0.2") / TCP()
    for _ in range(tunnels):
        packet = IP(src="10.0.0.1", dst="10.0.0.2", proto=4) / bytes(packet)
    text = printed(after(network, [bytes(12) + b"\x08\0" + bytes(packet)]))
    assert ("packets inside more than 32 headers were left out" in text) == told


def test_fragments(network, talk, printed, lower):
    lower("MAX_FRAGMENT_BYTES", 4000)
    link = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    firsts = [link / IP(src="10.0.0.1", dst="10.0.0.2", id=n, flags="MF", proto=6) / bytes(1000) for n in range(6)]
    assert "of IP fragments waited; the oldest were left out" in printed(after(network, firsts))


def test_connections(network, lower):
    lower("MAX_CONNECTIONS", 2)
    for _ in range(2):
        network.connect("10.2.0.1", "10.1.0.10:6650")
    assert len(network.tables().connections) == 2
    network.connect("10.2.0.1", "10.1.0.10:6650")
    with pytest.raises(InputError, match="more than 2 connections"):
        network.tables()


@pytest.mark.parametrize("ending", ["another frame", "nothing", "cut short"])
def test_a_frame(network, talk, printed, lower, ending):
    lower("MAX_FRAME_BYTES", 2000)
    large = pulsar.send(1, pulsar.entry(bytes(5000)))
    talk.client.send(pulsar.send(0), large[:1000])
    talk.client.send({"another frame": large[1000:] + pulsar.send(2), "nothing": large[1000:]}.get(ending, bytes(2000)))
    t = network.tables()
    assert (len(t.flaws), len(t.sends)) == (0, 1 + (ending == "another frame"))
    for command in ("frames", "summary", "analyze"):
        text = printed(network.file(), command)
        assert "pcapflow left out 1 frame on stream 0: it decodes frames of up to" in text
        assert "capture missed" not in text and "could not be decoded" not in text
    assert "frames past pcapflow's limits were left out" in text


def test_a_damaged_length_is_no_large_frame(network, talk):
    talk.client.send(pulsar.send(0), b"\x7f" + pulsar.send(1)[1:], pulsar.send(2))
    t = network.tables()
    assert (list(t.flaws["kind"]), t.files[0].warnings) == (["LENGTH"], [])


@pytest.mark.parametrize(("limit", "value"), [("MAX_BATCH_BYTES", 50), ("MAX_BATCH_MESSAGES", 2)])
def test_a_batch(network, talk, printed, lower, limit, value):
    pulsar.subscribe(talk, "worker", "Key_Shared")
    talk.server.send(pulsar.message(1, 0, pulsar.batch(["a", "b", "c"], uncompressed_size=75)))
    assert "did not open" not in printed(network.file())
    lower(limit, value)
    assert "counted but did not open 1 batch on stream 0" in printed(network.file())
    assert "too large to open" in printed(network.file(), "frames")
    assert network.tables().flaws.empty


@pytest.mark.parametrize("limit", ["MAX_HELD_BYTES", "MAX_HELD_BYTES_IN_ALL"])
def test_bytes_behind_a_hole(network, talk, printed, lower, limit):
    late, seq = pulsar.send(0), talk.client.seq
    talk.client.packet("PA", late, advance=len(late), lost=True, seen_by=())
    for number in range(1, 9):
        talk.client.send(pulsar.send(number, pulsar.entry(bytes(500))))
    talk.client.packet("PA", late, seq=seq)
    talk.server.received = None
    talk.server.ack()
    data = pcap([(time_ns, packet) for time_ns, packet, hosts in network.packets if hosts])
    assert "stopped waiting" not in printed(data)
    lower(limit, 2000)
    for command in (["analyze"], ["frames"], ["follow", "--stream", "0"]):
        text = printed(data, *command)
        assert f"pcapflow stopped waiting for {len(late)} bytes on stream 0" in text
        assert "capture missed" not in text and "capture lacks" not in text
