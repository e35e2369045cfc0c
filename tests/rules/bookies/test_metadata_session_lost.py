import pytest

from tests.support import pulsar
from tests.support import zookeeper as zk
from tests.support.network import Network, not_checked, only
from tests.support.recordings import recorded

RULE, BROKER, BOOKIE = "metadata-session-lost", "10.1.0.10", "10.1.0.21"


def pinging(*hosts):
    network = Network()
    connections = [zk.session(network, host) for host in hosts]
    for _ in range(3):
        network.wait(10)
        for connection in connections:
            connection.exchange(zk.PING, zk.PONG)
    return network, *connections


def judge(network):
    return network.diagnose(select=[RULE]).findings


def test_pings_and_a_last_one_pending_are_normal():
    network, connection = pinging(BROKER)
    network.wait(10)
    connection.client.send(zk.PING)
    assert judge(network) == ()


def test_a_closed_session_is_normal():
    network, connection, other = pinging(BROKER, BOOKIE)
    connection.exchange(zk.CLOSE, zk.reply(9))
    connection.close()
    for _ in range(5):
        network.wait(9)
        other.exchange(zk.PING, zk.PONG)
    assert judge(network) == ()


def test_a_paused_client_finds_its_session_expired():
    network, connection = pinging(BROKER)
    network.wait(31)
    connection.server.fin()
    zk.session(network, BROKER, resume=77, answer=zk.EXPIRED).close()
    zk.session(network, BROKER)
    (finding,) = judge(network)
    assert (finding.severity, finding.confidence, finding.subjects) == ("critical", "certain", (BROKER,))
    assert "sent nothing" in finding.title
    assert "canary" not in repr(finding)


def test_an_expiry_alone_is_enough():
    network = Network()
    zk.session(network, BROKER, resume=77, answer=zk.EXPIRED).close()
    assert only(network.diagnose(select=[RULE]), RULE).title == f"The ZooKeeper session of {BROKER} expired."


def test_a_silent_server_is_one_finding_and_sessions_can_survive_it():
    network, *connections = pinging(BROKER, BOOKIE)
    network.wait(10)
    for connection in connections:
        connection.client.send(zk.PING)
    network.wait(10)
    for connection in connections:
        connection.client.fin()
        zk.session(network, connection.client.host, resume=77, server="10.1.0.6:2181")
    (finding,) = judge(network)
    assert (finding.severity, finding.subjects) == ("warning", (BROKER, BOOKIE, zk.SERVER))
    assert "survived" in finding.title


def test_a_watch_event_is_no_answer():
    network, connection = pinging(BROKER)
    connection.client.send(zk.PING)
    for _ in range(3):
        network.wait(6)
        connection.server.send(zk.reply(-1))
    (finding,) = judge(network)
    assert finding.title.endswith(f"did not answer {BROKER} for at least 18 s.")


def test_one_direction_is_not_silence():
    network, _ = pinging(BROKER)
    network.packets = [packet for packet in network.packets if packet[1][29] == 10]
    report = network.diagnose(select=[RULE])
    assert report.findings == ()
    assert "lacks" in not_checked(report)[RULE]


@pytest.mark.parametrize(
    ("name", "other_fault"),
    [("full-disk-lost-session", "bookie-errors"), ("stutter-paused-broker", "slow-bookie")],
)
def test_an_earlier_fault_of_a_bookie_is_a_cause_of_its_own(name, other_fault):
    report = recorded(name)
    assert {f.rule for f in report.findings if not f.caused_by} == {RULE, other_fault}
    assert only(report, RULE).subjects[0] == BROKER
    assert "the session was lost" in only(report, RULE).title


def test_a_pause_that_began_before_the_capture_explains_the_expiry():
    network = Network()
    pulsar.connect(network, "10.1.0.100").exchange(pulsar.PING, pulsar.PONG, after=20)
    zk.session(network, BROKER, resume=77, answer=zk.EXPIRED).close()
    report = network.diagnose(select=[RULE, "server-stalled"])
    assert only(report, RULE).caused_by == only(report, "server-stalled").id


def test_a_pause_and_a_later_cut_are_two_faults():
    network, connection = pinging(BROKER)
    network.wait(31)
    connection.server.fin()
    connection = zk.session(network, BROKER)
    for _ in range(4):
        network.wait(10)
        connection.exchange(zk.PING, zk.PONG)
    connection.client.send(zk.PING)
    network.wait(20)
    connection.client.fin()
    assert sorted(finding.subjects for finding in judge(network)) == [(BROKER,), (BROKER, zk.SERVER)]
