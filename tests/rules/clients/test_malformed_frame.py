from tests.support import pulsar
from tests.support.clients import HOST
from tests.support.network import Network, causes, only
from tests.support.pulsar import command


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


def test_a_missing_field_is_named_and_the_redeliveries_stand_under_it():
    network = Network()
    for _ in range(12):
        connection = pulsar.connect(network, HOST)
        pulsar.subscribe(connection, "worker")
        connection.server.send(pulsar.message(7, 0))
        connection.client.send(command("ACK", consumer_id=0, ack_type="Individual", message_id=[{"entryId": 0}] * 2))
        connection.server.fin()
        connection.client.fin()
        network.wait(4)
    report = network.diagnose()
    finding = only(report, "malformed-frame")
    assert causes(report) == ["malformed-frame"]
    assert finding.title == f"12 ACK frames from {HOST} lacked the required field message_id.ledgerId."
    assert only(report, "redelivery-loop").caused_by == finding.id
