"""server-errors, version-skew and malformed-frame."""

import pytest

from tests.support import pulsar
from tests.support.network import Network, only
from tests.support.pulsar import command

HOLDER, HOST = "10.1.0.100", "10.1.0.101"


def refused(error, times=6, every=1, granted=False, late=False, rounds=1):
    network = Network()
    holder, connection = pulsar.connect(network, HOLDER, port=5000), pulsar.connect(network, HOST)
    pulsar.create_producer(holder)
    if late:
        network.start_capture()
    holder.exchange(pulsar.send(0), pulsar.receipt(0, 7, 0))
    for _ in range(rounds):
        for n in range(times):
            connection.exchange(
                command("PRODUCER", topic="orders", producer_id=0, request_id=n, producer_name="shop"),
                command("ERROR", request_id=n, error=error, message="no\x1b[2J"),
            )
            network.wait(every)
        if granted:
            pulsar.create_producer(connection)
    return network.diagnose(select=["server-errors", "version-skew"])


@pytest.mark.parametrize("late", [False, True])
def test_the_holder_is_named(late):
    finding = only(refused("ProducerBusy", late=late), "server-errors")
    assert (finding.subjects, finding.metrics["refusals"]) == ((f"{HOLDER}:5000", HOST), 6)
    assert not any("\x1b" in item.note for item in finding.evidence)


def test_a_topic_that_never_loads_is_the_brokers_fault():
    assert only(refused("ServiceNotReady", every=10), "server-errors").subjects == ("10.1.0.10:6650",)


def test_refusals_that_pass():
    assert not refused("ProducerBusy", times=2).findings
    assert not refused("ProducerBusy", granted=True).findings
    assert not refused("ServiceNotReady", granted=True, rounds=8).findings


def test_refused_logins_and_sends():
    network = Network()
    producer = pulsar.connect(network, HOLDER)
    pulsar.create_producer(producer)
    for n in range(3):
        refusal = command("ERROR", request_id=2**64 - 1, error="AuthenticationError", message="expired")
        network.connect(HOST, "10.1.0.10:6650").exchange(command("CONNECT", client_version="x"), refusal)
        producer.exchange(
            pulsar.send(n), command("SEND_ERROR", producer_id=0, sequence_id=n, error="NotAllowedError", message="big")
        )
    assert {f.subjects for f in network.diagnose(select=["server-errors"]).findings} == {(HOST,), (HOLDER,)}


def test_an_old_version_explains_its_refusals():
    report = refused("UnsupportedVersionError")
    assert only(report, "server-errors").caused_by == only(report, "version-skew").id


@pytest.mark.parametrize(("protocol", "chunked", "fires"), [(13, True, 1), (13, False, 0), (14, True, 0)])
def test_an_old_client_matters_only_if_it_is_sent_what_it_lacks(protocol, chunked, fires):
    network = Network()
    connection = network.connect(HOST, "10.1.0.10:6650")
    connection.client.send(command("CONNECT", client_version="2.3.0", protocol_version=protocol))
    chunk = {"num_chunks_from_msg": 2, "chunk_id": 0, "uuid": "shop-0"} if chunked else {}
    connection.server.send(pulsar.message(7, 0, pulsar.entry(**chunk)))
    assert len(network.diagnose(select=["version-skew"]).findings) == fires


def damaged(frame, answer=b"", closes=False, snap=None):
    network = Network()
    connection = pulsar.connect(network, HOST)
    connection.exchange(frame, answer)
    if closes:
        connection.server.fin()
    return [(f.subjects, f.confidence) for f in network.diagnose(select=["malformed-frame"], snap=snap).findings]


def test_the_receivers_reaction_decides_how_sure_damage_is():
    flipped = pulsar.send(0)[:-1] + b"!"
    refusal = command("SEND_ERROR", producer_id=0, sequence_id=0, error="ChecksumError", message="")
    assert damaged(flipped, refusal) == [((HOST,), "certain")]
    assert damaged(b"\xff" * 40, closes=True) == [((HOST,), "likely")]
    assert damaged(command("FLOW", consumer_id=0)) == [((HOST,), "possible")]


def test_a_frame_that_the_capture_cut_is_not_damaged():
    assert damaged(pulsar.send(0, pulsar.entry(bytes(500))), snap=200) == []
