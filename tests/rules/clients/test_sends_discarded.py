from tests.support import clients, pulsar
from tests.support.clients import HOST
from tests.support.network import Network, only
from tests.support.pulsar import command, receipt, send
from tests.support.recordings import recorded


def found(network):
    return [(f.confidence, f.metrics["messages"]) for f in network.diagnose(select=["sends-discarded"]).findings]


def test_new_messages_under_old_sequence_ids_are_lost():
    assert found(clients.sending_again([-1, -1], content=b"canary-other")) == [("likely", 2)]


def test_a_deduplicated_resend_is_not_lost():
    assert found(clients.sending_again([-1, -1])) == []


def test_a_resend_whose_first_copy_went_elsewhere_is_not_lost():
    network = Network()
    connection = pulsar.connect(network, HOST)
    connection.exchange(
        command("PRODUCER", topic="orders", producer_id=0, request_id=1, epoch=1),
        command("PRODUCER_SUCCESS", request_id=1, producer_name="shop"),
    )
    connection.exchange(send(4), receipt(4, -1, -1))
    assert found(network) == []


def test_a_real_restart_under_deduplication():
    assert only(recorded("deduplicated-sends"), "sends-discarded").metrics["messages"] == 40
