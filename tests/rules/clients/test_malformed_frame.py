from tests.support import pulsar
from tests.support.clients import HOST
from tests.support.network import Network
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
