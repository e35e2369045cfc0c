import pytest

from tests.support import clients, pulsar
from tests.support.clients import BROKER, HOST, OTHER_HOST
from tests.support.network import Network, only
from tests.support.pulsar import command


def refused(error, **how):
    return clients.refused(error, **how).diagnose(select=["server-errors"])


@pytest.mark.parametrize("late", [False, True])
def test_the_holder_is_named(late):
    finding = only(refused("ProducerBusy", late=late), "server-errors")
    assert (finding.subjects, finding.metrics["refusals"]) == ((f"{HOST}:5000", OTHER_HOST), 6)
    assert not any("\x1b" in item.note for item in finding.evidence)


def test_a_topic_that_never_loads_is_the_brokers_fault():
    assert only(refused("ServiceNotReady", every=10), "server-errors").subjects == (BROKER,)


def test_refusals_that_pass():
    assert not refused("ProducerBusy", times=2).findings
    assert not refused("ProducerBusy", granted=True).findings
    assert not refused("ServiceNotReady", granted=True, rounds=8).findings


def test_refused_logins_and_sends():
    network = Network()
    producer = pulsar.connect(network, HOST)
    pulsar.create_producer(producer)
    for n in range(3):
        refusal = command("ERROR", request_id=2**64 - 1, error="AuthenticationError", message="expired")
        network.connect(OTHER_HOST, BROKER).exchange(command("CONNECT", client_version="x"), refusal)
        producer.exchange(
            pulsar.send(n), command("SEND_ERROR", producer_id=0, sequence_id=n, error="NotAllowedError", message="big")
        )
    assert {f.subjects for f in network.diagnose(select=["server-errors"]).findings} == {(OTHER_HOST,), (HOST,)}


def test_the_proof_has_the_brokers_words_without_java_packages_or_the_schema():
    network = Network()
    connection = pulsar.connect(network, HOST)
    words = 'org.apache.avro.SchemaValidationException: Unable to read schema: {"type": "record", "doc": "canary"}'
    for n in range(3):
        connection.exchange(
            command("PRODUCER", topic="orders", producer_id=0, request_id=n),
            command("ERROR", request_id=n, error="IncompatibleSchema", message=words),
        )
    note = only(network.diagnose(select=["server-errors"]), "server-errors").evidence[0].note
    assert note.endswith("IncompatibleSchema: SchemaValidationException: Unable to read schema: <hidden>")
