import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import CookedLinuxV2, Ether

import pcapflow
from pcapflow.analysis.quality import sight
from tests.support import pulsar, wireshark
from tests.support.network import Network, load, pcap
from tests.support.pulsar import PING

CLIENT, SERVER = "10.1.0.100", "10.1.0.10"


@pytest.fixture
def network():
    return Network()


@pytest.fixture
def talk(network):
    return pulsar.connect(network, CLIENT)


def kinds(t):
    return [kind for kind in t.events["kind"] if kind not in ("SYN", "SYN_ACK")]


def pings(t):
    return t.frame_counts["pulsar"].get("PING", 0)


def silences(t):
    return [(round(row.idle_s), row.breaker, row.repeats, row.answer) for row in t.silences.itertuples()]


def swap_last_two(network):
    (first, *one), (second, *other) = network.packets[-2:]
    network.packets[-2:] = (first, *other), (second, *one)


def from_client_only(network):
    network.packets[:] = [packet for packet in network.packets if Ether(packet[1])[IP].src == CLIENT]


def test_an_orderly_close(network, talk):
    talk.close()
    t = network.tables()
    assert kinds(t) == ["FIN", "FIN_ACKED", "FIN", "FIN_ACKED"]
    assert t.connections.loc[0, ["client", "opened", "closed_by"]].tolist() == [f"{CLIENT}:40001", True, "FIN"]


def test_a_reset_keeps_its_ttl_beside_the_usual_one(network, talk):
    talk.server.rst(ttl=250)
    talk.client.send(PING, acked=False)
    t = network.tables()
    assert kinds(t) == ["RST", "AFTER_RST"]
    assert t.events.query("kind == 'RST'")[["ttl", "usual_ttl"]].values.tolist() == [[250, 64]]


def test_an_overtaken_segment_is_no_retransmission(network, talk):
    talk.client.send(PING[:5], acked=False)
    talk.client.send(PING[5:], acked=False)
    swap_last_two(network)
    t = network.tables()
    assert (kinds(t), pings(t)) == (["REORDERED"], 1)


def test_where_copies_overlap_the_first_wins(network, talk):
    talk.client.send(PING[:9], acked=False)
    talk.client.packet("PA", b"xxxx" + PING[9:], seq=talk.client.seq - 4)
    assert pings(network.tables()) == 1


@pytest.mark.parametrize("at", [CLIENT, SERVER])
def test_the_networks_loss_is_a_retransmission_on_either_side_of_it(network, talk, at):
    start = talk.client.seq
    talk.client.send(PING, lost=True)
    talk.client.send(PING)
    network.wait(0.2)
    talk.client.packet("PA", PING, seq=start)
    talk.server.ack(ack=talk.client.seq)
    t = network.tables(at)
    assert (kinds(t), pings(t), t.connections["missed_bytes"][0]) == (["RETRANSMISSION", "RECOVERED"], 2, 0)


def test_the_captures_loss_is_one_hole_and_no_retransmission(network, talk):
    for _ in range(3):
        talk.client.packet("PA", PING, advance=len(PING), seen_by=[SERVER])
        talk.server.ack()
        network.wait(0.1)
    talk.client.send(PING, PING, PING)
    t = network.tables(CLIENT)
    assert (kinds(t), pings(t), t.connections["missed_bytes"][0]) == (["HOLE"], 3, 3 * len(PING))


def test_acknowledgements_that_keep_coming_before_their_data_are_no_loss(network, talk):
    for _ in range(40):
        talk.client.send(PING)
        swap_last_two(network)
        network.wait(0.0096)
    t = network.tables()
    assert (kinds(t), pings(t)) == ([], 40)


def test_a_needless_resend_is_reported_by_dsack(network, talk):
    talk.client.send(PING)
    talk.client.repeat()
    talk.server.ack(options=[("SAck", (talk.client.seq - len(PING), talk.client.seq))])
    t = network.tables()
    assert (kinds(t), pings(t)) == (["RETRANSMISSION", "DSACK"], 1)


def test_a_probe_of_a_closed_window_is_no_keepalive(network, talk):
    talk.server.ack(window=0)
    talk.client.keepalive()
    assert kinds(network.tables()) == ["ZERO_WINDOW", "WINDOW_PROBE", "WINDOW_OPEN"]


def test_a_silence_records_what_ended_it_and_the_answer(network, talk):
    network.wait(60)
    talk.client.keepalive()
    network.wait(90)
    talk.client.send(PING, lost=True)
    talk.client.repeat(10)
    t = network.tables()
    assert silences(t) == [(60, "KEEPALIVE", 0, "ACK"), (90, "DATA", 10, "NONE")]
    assert round(t.connections["max_idle_s"][0]) == 90


def test_a_pause_in_which_the_capture_missed_data_is_no_silence(network, talk):
    network.wait(60)
    talk.server.packet("PA", PING, advance=len(PING), seen_by=[])
    network.wait(60)
    talk.client.send(PING)
    assert silences(network.tables(CLIENT)) == []


@pytest.mark.parametrize("rubbish", [b"", b"\0"])
@pytest.mark.parametrize("answered", [True, False])
def test_keepalives_are_known_from_the_first_packet_of_a_late_start(network, talk, rubbish, answered):
    network.start_capture()
    for _ in range(3):
        talk.client.packet("A", rubbish, seq=talk.client.seq - 1)
        if answered:
            talk.server.ack()
        network.wait(75)
    t = network.tables()
    assert kinds(t) == ["KEEPALIVE"] * 3
    assert t.connections.loc[0, ["client_bytes", "client_segments", "missed_bytes"]].tolist() == [0, 0, 0]
    assert not sight(t)["one_way"][0]


def test_the_byte_of_a_first_probe_hides_no_frame(network, talk):
    network.start_capture()
    talk.client.packet("A", b"\0", seq=talk.client.seq - 1)
    talk.server.ack()
    talk.client.send(PING, PING, PING)
    t = network.tables()
    assert (kinds(t), pings(t), sight(t)["whole"][0]) == (["KEEPALIVE"], 3, True)


def test_a_first_probe_may_draw_a_reset(network, talk):
    network.start_capture()
    network.connect(CLIENT, f"{SERVER}:80")
    network.wait(600)
    talk.client.keepalive(lost=True)
    talk.server.rst()
    assert silences(network.tables())[-1] == (600, "KEEPALIVE", 0, "RST")


def test_a_late_start_at_a_bare_acknowledgement_is_no_keepalive(network, talk):
    network.start_capture()
    talk.server.ack()
    talk.client.send(PING, PING, PING)
    t = network.tables()
    assert (kinds(t), pings(t), t.connections["server"][0]) == ([], 3, f"{SERVER}:6650")


def test_one_direction_alone_is_decoded_and_its_requests_are_not_called_unanswered(network, talk):
    for _ in range(3):
        network.wait(30)
        talk.exchange(PING, pulsar.PONG)
    from_client_only(network)
    t = network.tables()
    assert (kinds(t), pings(t), sight(t)["one_way"][0]) == ([], 3, True)
    assert silences(t) == [(30, "DATA", 0, "NOT_DUE")] * 3


def test_a_snap_length_is_no_loss(network, talk):
    talk.client.send(bytes(1000))
    t = network.tables(snap=154)
    assert (kinds(t), t.connections.loc[0, ["cut_bytes", "missed_bytes"]].tolist()) == ([], [900, 0])


def test_sequence_numbers_wrap(network):
    talk = pulsar.connect(network, CLIENT, seq=2**32 - 100)
    for _ in range(20):
        talk.client.send(PING)
    t = network.tables()
    assert (kinds(t), pings(t)) == ([], 20)


def test_syn_cookies_answer_each_syn_with_another_number(network):
    talk = network.connect(CLIENT, f"{SERVER}:6650", handshake=False)
    talk.client.packet("S", advance=1)
    talk.server.packet("SA", seq=99)
    network.wait(1)
    talk.client.packet("S", seq=talk.client.seq - 1)
    talk.server.packet("SA", advance=1)
    talk.exchange(PING * 3, PING * 3)
    t = network.tables()
    assert (len(t.connections), kinds(t), pings(t)) == (1, [], 6)


def test_a_listener_may_be_answered_on_its_earlier_cookie(network):
    talk = network.connect(CLIENT, f"{SERVER}:6650", handshake=False)
    talk.client.packet("S", advance=1)
    talk.server.packet("SA", advance=1)
    talk.client.packet("S", seq=talk.client.seq - 1)
    talk.server.packet("SA", seq=99)
    talk.exchange(PING * 3, PING * 3)
    t = network.tables()
    assert (len(t.connections), kinds(t), pings(t)) == (1, [], 6)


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


def test_bytes_that_the_receiver_still_asks_for_are_not_the_captures_loss():
    network = Network()
    connection = network.connect("10.2.0.100", "10.1.0.10:6650")
    connection.client.send(bytes(1400), lost=True)
    connection.client.send(bytes(10))
    assert network.tables("10.1.0.10").connections["missed_bytes"].tolist() == [0]
