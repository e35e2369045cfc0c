"""connection-leak, connection-churn and reconnect-loop."""

import pytest

from tests.support import pulsar
from tests.support.consumers import recorded
from tests.support.network import Network, only
from tests.support.pulsar import command

HOST, BROKER = "10.1.0.100", "10.1.0.10:6650"
RULES = ["connection-leak", "connection-churn", "reconnect-loop"]


def found(network):
    return [finding.rule for finding in network.diagnose(select=RULES).findings]


def clients(close, number=22, gap=0.5, header=b"", pooled=False, consume=False, sends=1, **hello):
    network = Network()
    for n in range(number):
        connection, producer = network.connect(HOST, BROKER), n * pooled
        connection.exchange(
            header + command("CONNECT", client_version="Pulsar-Java-v4.2.4", protocol_version=21, **hello),
            command("CONNECTED", server_version="Pulsar Server4.2.4"),
        )
        if consume:
            pulsar.subscribe(connection, f"worker-{n}")
        else:
            pulsar.create_producer(connection, producer_id=producer)
            connection.client.send(*(pulsar.send(n, producer_id=producer) for n in range(sends)))
        if close:
            connection.close()
        network.wait(gap)
    network.wait(15)
    pulsar.connect(network, "10.1.0.101")
    return network


@pytest.mark.parametrize(("close", "rule"), [(False, "connection-leak"), (True, "connection-churn")])
def test_a_client_for_each_message(close, rule):
    (finding,) = clients(close).diagnose(select=RULES).findings
    assert (finding.rule, finding.subjects, finding.metrics["connections"]) == (rule, (HOST,), 22)


@pytest.mark.parametrize("close", [False, True])
@pytest.mark.parametrize("relay", [{"proxy_version": "4.2.4"}, {"header": b"PROXY TCP4 10.9.0.1 10.1.0.10 5 6650\r\n"}])
def test_a_proxy_is_not_blamed(close, relay):
    report = clients(close, **relay).diagnose(select=RULES)
    assert not report.findings
    assert any("other hosts' clients" in gap.reason for gap in report.not_checked)


@pytest.mark.parametrize(
    "habit",
    [
        {"close": False, "number": 8},
        {"close": False, "gap": 0},
        {"close": False, "pooled": True},
        {"close": False, "consume": True},
        {"close": True, "gap": 60},
        {"close": True, "sends": 30},
    ],
    ids=["a few", "workers start together", "a pool", "waiting consumers", "a job a minute", "well used"],
)
def test_ordinary_habits(habit):
    assert found(clients(**habit)) == []


def test_connections_that_keep_being_reset_are_a_loop_and_no_churn():
    network = Network()
    for _ in range(22):
        connection = pulsar.connect(network, HOST)
        pulsar.create_producer(connection)
        network.wait(2)
        connection.server.rst()
    (finding,) = network.diagnose(select=RULES).findings
    assert (finding.rule, finding.metrics["reconnects"]) == ("reconnect-loop", 21)


def evictions(times, every=5, seek=False):
    network = Network()
    connection = pulsar.connect(network, HOST)
    for _ in range(times):
        pulsar.subscribe(connection, "worker")
        network.wait(every)
        if seek:
            connection.client.send(command("SEEK", consumer_id=0, request_id=9))
        connection.server.send(command("CLOSE_CONSUMER", consumer_id=0, request_id=2**64 - 1))
    return network


def test_a_flapping_topic_is_a_loop_but_restarts_and_seeks_are_not():
    assert found(evictions(8)) == ["reconnect-loop"]
    assert found(evictions(3)) == found(evictions(8, every=300)) == found(evictions(8, seek=True)) == []


def test_five_real_mistakes_stay_five_causes():
    report = recorded("careless-clients")
    blamed = {"connection-leak": HOST, "connection-churn": "10.1.0.101", "wrong-protocol": "10.1.0.104"}
    blamed |= {"server-errors": "10.1.0.103:38814", "reconnect-loop": BROKER}
    for rule, subject in blamed.items():
        assert (only(report, rule).subjects[0], only(report, rule).caused_by) == (subject, None)
