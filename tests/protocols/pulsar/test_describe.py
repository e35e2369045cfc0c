"""The lines that a conversation is described by, and that the tables agree with them."""

import pytest

from tests.support import pulsar
from tests.support.frames import contents, lines
from tests.support.network import Network

ORDERS = "persistent://public/default/orders"


@pytest.fixture
def network():
    return Network()


@pytest.fixture
def connection(network):
    connection = pulsar.connect(network, "10.1.0.100")
    pulsar.create_producer(connection)
    pulsar.subscribe(connection, "worker", queue=10)
    return connection


def test_permits_follow_flows_batches_and_ack_sets(network, connection):
    connection.server.send(
        pulsar.message(1, 0),
        pulsar.message(1, 1, pulsar.batch([None] * 12)),
        pulsar.message(1, 2, pulsar.batch([None] * 70), ack_set=[-1, 0b101], redelivery_count=2),
    )
    connection.client.send(pulsar.flow(100))
    assert lines(network)[-4:] == [
        f"MESSAGE worker {ORDERS} 1:0, permits left 9",
        f"MESSAGE worker {ORDERS} 1:1, batch of 12, permits left -3",
        f"MESSAGE worker {ORDERS} 1:2, batch of 70, 66 unacknowledged, redelivery 2, permits left -69",
        f"FLOW worker {ORDERS} +100, permits left 31",
    ]
    assert list(network.tables().deliveries["permits"]) == [1, 12, 66]


def test_a_late_start_leaves_names_and_permits_unknown(network, connection):
    network.start_capture()
    connection.client.send(pulsar.flow(5))
    assert lines(network) == ["FLOW consumer #0 +5"]


def test_a_missed_frame_makes_the_balance_unknown(network, connection):
    connection.server.send(pulsar.message(1, 0))
    del network.packets[-2]
    connection.server.send(pulsar.message(1, 1))
    assert lines(network)[-1] == f"MESSAGE worker {ORDERS} 1:1"


def test_batch_index_acks_and_redeliveries(network, connection):
    ids = [{"ledgerId": 1, "entryId": 0, "ack_set": [0x3FFFE]}, {"ledgerId": 1, "entryId": 1}]
    connection.client.send(
        pulsar.command("ACK", consumer_id=0, ack_type="Individual", message_id=ids),
        pulsar.ack(1, 5, ack_type="Cumulative"),
        pulsar.command("REDELIVER_UNACKNOWLEDGED_MESSAGES", consumer_id=0),
    )
    assert network.tables().acks[["kind", "entry", "remaining"]].values.tolist() == [
        ["INDIVIDUAL", 0, 17],
        ["INDIVIDUAL", 1, 0],
        ["CUMULATIVE", 5, 0],
        ["REDELIVER_ALL", -1, 0],
    ]
    assert [line.partition(ORDERS)[2] for line in lines(network)[-3:]] == [
        " Individual 1:0 (17 of its batch left) and 1:1",
        " Cumulative 1:5",
        " all",
    ]


def test_chunks_count_as_one_message(network, connection):
    connection.client.send(*(pulsar.send(0, pulsar.entry(num_chunks_from_msg=3, chunk_id=n)) for n in range(3)))
    assert network.tables().sends[["chunk", "messages"]].values.tolist() == [[0, 0], [1, 0], [2, 1]]
    assert lines(network)[-2] == f"SEND shop {ORDERS} seq 0, chunk 2 of 3"


def test_only_a_wrong_checksum_is_a_flaw(network, connection):
    good = pulsar.entry()
    connection.client.send(pulsar.send(0, good), pulsar.send(1, good[6:]), pulsar.send(2, good[:-1] + b"!"))
    assert list(network.tables().flaws["kind"]) == ["CHECKSUM"]
    assert [line.endswith("BAD CHECKSUM") for line in lines(network)[-3:]] == [False, False, True]


def test_broker_entry_metadata_lies_outside_the_checksum(network, connection):
    connection.server.send(pulsar.message(1, 0, bytes.fromhex("0e02 00000004 0807 1005") + pulsar.entry(sequence_id=9)))
    t = network.tables()
    assert (list(t.deliveries["sequence_id"]), len(t.flaws)) == ([9], 0)
    assert "broker index 5, broker time 7" in lines(network)[-1]


def test_metadata_longer_than_its_frame_is_a_flaw(network, connection):
    connection.client.send(pulsar.send(0, b"\xff\xff\xff\xf0abc"), pulsar.send(1))
    t = network.tables()
    assert (len(t.sends), list(t.flaws["kind"])) == (2, ["LENGTH"])
    assert lines(network)[-2].endswith("MALFORMED")


def test_a_producer_takes_the_name_that_the_broker_gives_it(network, connection):
    asked = pulsar.command("PRODUCER", topic="a/b/c", producer_id=1, request_id=5)
    answers = (pulsar.command("PRODUCER_SUCCESS", request_id=5, producer_name="p-7", producer_ready=r) for r in (0, 1))
    connection.exchange(asked, b"".join(answers))
    connection.exchange(pulsar.send(0, producer_id=1), pulsar.receipt(0, -1, -1, producer_id=1))
    assert ["wait_ms" in c.fields for c in contents(network, "PRODUCER_SUCCESS")] == [True] * 3
    assert lines(network)[-1].startswith("SEND_RECEIPT p-7 persistent://a/b/c seq 0 NOT STORED, id -1:-1, 0.4 ms after")


def test_a_transaction_has_one_name_from_its_first_send_to_its_end(network, connection):
    txn = {"txnid_most_bits": 3, "txnid_least_bits": 7}
    connection.client.send(pulsar.send(0, **txn), pulsar.send(1))
    connection.client.send(pulsar.command("END_TXN", request_id=1, txn_action="COMMIT", **txn))
    connection.server.send(pulsar.message(1, 0, pulsar.entry(**txn)))
    assert ["transaction 3:7" in line for line in lines(network)[-4:]] == [True, False, True, True]
    t = network.tables()
    assert t.sends["transaction"].fillna(-1).tolist() == [3 * 2**48 + 7, -1]
    assert t.commands["transaction"].dropna().tolist() == [3 * 2**48 + 7]


def test_a_delayed_message_says_for_how_long(network, connection):
    connection.client.send(pulsar.send(0, pulsar.entry(publish_time=5000, deliver_at_time=25_000)))
    assert lines(network)[-1] == f"SEND shop {ORDERS} seq 0, delayed by 20,000 ms"


def test_a_topic_that_is_not_persistent_stores_nothing(network, connection):
    pulsar.create_producer(connection, topic="non-persistent://a/b/c", producer_id=1)
    connection.exchange(pulsar.send(0, producer_id=1), pulsar.receipt(0, 0, 0, producer_id=1))
    assert "seq 0 accepted, id 0:0" in lines(network)[-1]
