import pytest

from tests.support import pulsar
from tests.support.network import Network, only


def publishing(waits_s, then=None):
    network = Network()
    connection = pulsar.connect(network, "10.2.0.100")
    pulsar.create_producer(connection)
    for n, wait_s in enumerate(waits_s):
        connection.exchange(pulsar.send(n), pulsar.receipt(n, 1, n), after=wait_s)
    if then:
        connection.client.send(pulsar.send(len(waits_s)))
        connection.server.send(then)
        network.wait(40)
        connection.exchange(pulsar.PING, pulsar.PONG)
    return network.diagnose(select=["slow-publish"])


@pytest.mark.parametrize(("waits_s", "messages"), [([0.01, 5, 0.01], 1), ([1.2] * 12, 12)])
def test_one_long_wait_or_many_shorter_ones(waits_s, messages):
    finding = only(publishing(waits_s), "slow-publish")
    assert (finding.metrics["messages"], finding.severity) == (messages, "warning")


def test_no_receipt_within_the_send_timeout_is_critical():
    finding = only(publishing([0.01], then=pulsar.PING), "slow-publish")
    assert (finding.metrics["unconfirmed"], finding.severity) == (1, "critical")


def test_one_hiccup_is_normal():
    assert publishing([0.01, 1.5, 0.01]).findings == ()


def test_a_receipt_that_tcpdump_missed_as_it_started_is_no_lost_publish():
    network = Network()
    connection = pulsar.connect(network, "10.2.0.100")
    network.start_capture()
    connection.client.send(pulsar.send(0), acked=False)
    connection.server.send(pulsar.receipt(0, 1, 0), acked=False)
    del network.packets[-1]
    connection.exchange(pulsar.send(1), pulsar.receipt(1, 1, 1))
    network.wait(40)
    connection.exchange(pulsar.PING, pulsar.PONG)
    assert network.diagnose(select=["slow-publish"]).findings == ()


def test_a_first_publish_counts_if_the_broker_answers_only_pings():
    network = Network()
    connection = pulsar.connect(network, "10.2.0.100")
    network.start_capture()
    connection.client.send(pulsar.send(0))
    network.wait(40)
    connection.exchange(pulsar.PING, pulsar.PONG)
    assert only(network.diagnose(select=["slow-publish"]), "slow-publish").metrics["unconfirmed"] == 1


def test_an_unload_is_normal():
    assert publishing([0.01], then=pulsar.command("CLOSE_PRODUCER", producer_id=0, request_id=1)).findings == ()
