"""sends-discarded and duplicate-messages."""

from tests.support import pulsar
from tests.support.consumers import recorded
from tests.support.network import Network, only
from tests.support.pulsar import command, receipt, send

HOST = "10.1.0.100"


def found(network):
    report = network.diagnose(select=["sends-discarded", "duplicate-messages"])
    return [(f.rule, f.confidence, f.metrics["messages"]) for f in report.findings]


def again(ids, first_ids=(0, 1, 2), content=b"canary-payload"):
    """Five SENDs, of which the first get `first_ids`. Then a new connection, on which the last get `ids`."""
    network = Network()
    old = pulsar.connect(network, HOST)
    pulsar.create_producer(old)
    old.exchange(b"".join(map(send, range(5))), b"".join(receipt(n, 7, entry) for n, entry in enumerate(first_ids)))
    old.server.rst()
    new = pulsar.connect(network, HOST)
    pulsar.create_producer(new)
    for n, entry in enumerate(ids, 5 - len(ids)):
        new.exchange(send(n, pulsar.entry(content, n)), receipt(n, -1 if entry < 0 else 7, entry))
    return found(network)


def test_new_messages_under_old_sequence_ids_are_lost():
    assert again([-1, -1], content=b"canary-other") == [("sends-discarded", "likely", 2)]


def test_a_deduplicated_resend_is_neither_lost_nor_doubled():
    assert again([-1, -1]) == []


def test_a_resend_whose_first_copy_went_elsewhere_is_not_lost():
    network = Network()
    connection = pulsar.connect(network, HOST)
    connection.exchange(
        command("PRODUCER", topic="orders", producer_id=0, request_id=1, epoch=1),
        command("PRODUCER_SUCCESS", request_id=1, producer_name="shop"),
    )
    connection.exchange(send(4), receipt(4, -1, -1))
    assert found(network) == []


def test_two_receipts_prove_a_duplicate():
    assert again([5, 6], first_ids=range(5)) == [("duplicate-messages", "certain", 2)]


def test_skipped_ids_count_the_first_copies():
    assert again([4, 5]) == [("duplicate-messages", "likely", 1)]
    assert again([5, 6]) == [("duplicate-messages", "likely", 2)]


def test_resends_that_were_stored_once():
    assert again([3, 4]) == []
    assert again([40, 41], first_ids=(0, 10, 20)) == []  # others publish there too
    assert again([5, 6], first_ids=range(5), content=b"canary-other") == []


def delivered(*ids):
    network = Network()
    connection = pulsar.connect(network, HOST)
    for consumer, ledger, entry in ids:
        connection.server.send(pulsar.message(ledger, entry, pulsar.entry(), consumer))
    return found(network)


def test_consumers_show_duplicates_without_any_send():
    assert delivered((0, 7, 0), (1, 7, 1)) == delivered((0, 7, 0), (0, 8, 0)) == [("duplicate-messages", "certain", 1)]


def test_a_redelivery_or_another_clusters_copy_is_no_duplicate():
    assert delivered((0, 7, 0), (0, 7, 0)) == delivered((0, 7, 0), (1, 8, 0)) == []


def test_a_real_restart_under_deduplication():
    assert only(recorded("deduplicated-sends"), "sends-discarded").metrics["messages"] == 40


def test_a_real_replicator_resends():
    finding = only(recorded("geo-duplicates"), "duplicate-messages")
    assert finding.metrics["messages"] == 31
    assert "replicator" in finding.why
