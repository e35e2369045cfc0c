from tests.support import pulsar
from tests.support.clients import HOST
from tests.support.network import Network
from tests.support.pulsar import command


def found(network):
    return [finding.rule for finding in network.diagnose(select=["reconnect-loop"]).findings]


def test_connections_that_keep_being_reset_are_a_loop_and_no_churn():
    network = Network()
    for _ in range(22):
        connection = pulsar.connect(network, HOST)
        pulsar.create_producer(connection)
        network.wait(2)
        connection.server.rst()
    (finding,) = network.diagnose(select=["connection-churn", "reconnect-loop"]).findings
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


def test_a_seek_closes_the_peers_of_its_consumer_and_nobody_else():
    for subscription, expected in (("work", []), ("other", ["reconnect-loop"])):
        network = Network()
        seeker, bystander = pulsar.connect(network, HOST), pulsar.connect(network, HOST)
        for _ in range(8):
            pulsar.subscribe(seeker, "seeker")
            pulsar.subscribe(bystander, "bystander", subscription=subscription)
            network.wait(7)
            seeker.client.send(command("SEEK", consumer_id=0, request_id=9))
            for connection in (seeker, bystander):
                connection.server.send(command("CLOSE_CONSUMER", consumer_id=0, request_id=2**64 - 1))
        assert found(network) == expected
