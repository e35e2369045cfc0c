from tests.support import clients, pulsar
from tests.support.clients import HOST
from tests.support.network import Network, only
from tests.support.recordings import recorded


def found(network):
    return [(f.confidence, f.metrics["messages"]) for f in network.diagnose(select=["duplicate-messages"]).findings]


def test_two_receipts_prove_a_duplicate():
    assert found(clients.sending_again([5, 6], first_ids=range(5))) == [("certain", 2)]


def test_skipped_ids_count_the_first_copies():
    assert found(clients.sending_again([4, 5])) == [("likely", 1)]
    assert found(clients.sending_again([5, 6])) == [("likely", 2)]


def test_resends_that_were_stored_once():
    assert found(clients.sending_again([-1, -1])) == []  # deduplicated
    assert found(clients.sending_again([3, 4])) == []
    assert found(clients.sending_again([40, 41], first_ids=(0, 10, 20))) == []  # others publish there too
    assert found(clients.sending_again([5, 6], first_ids=range(5), content=b"canary-other")) == []


def delivered(*ids):
    network = Network()
    connection = pulsar.connect(network, HOST)
    for consumer, ledger, entry in ids:
        connection.server.send(pulsar.message(ledger, entry, pulsar.entry(), consumer))
    return found(network)


def test_consumers_show_duplicates_without_any_send():
    assert delivered((0, 7, 0), (1, 7, 1)) == delivered((0, 7, 0), (0, 8, 0)) == [("certain", 1)]


def test_a_redelivery_or_another_clusters_copy_is_no_duplicate():
    assert delivered((0, 7, 0), (0, 7, 0)) == delivered((0, 7, 0), (1, 8, 0)) == []


def test_a_real_replicator_resends():
    finding = only(recorded("geo-duplicates"), "duplicate-messages")
    assert finding.metrics["messages"] == 31
    assert "replicator" in finding.why
