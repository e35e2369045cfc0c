"""Each fault is charged with all of its own harm, and with none of another's."""

import pytest

from pcapflow.rules.harm import harm_on
from tests.support import bookkeeper, pulsar
from tests.support.network import causes, only
from tests.support.publishing import BOOKIES, BROKER, LEDGER, Cluster


def publish_while_the_bookies_stand_still(cluster, number):
    cluster.send(number)
    cluster.write(number, answering=0)
    cluster.network.wait(8)
    for bookie in cluster.bookies:
        bookie.server.send(bookkeeper.added(LEDGER, number))
    cluster.confirm(number)


def lose_and_repeat(cluster, number, after_s):
    cluster.app.client.send(pulsar.send(number), lost=True)
    cluster.app.client.repeat(lost=False, first_after=after_s)
    cluster.write(number)
    cluster.confirm(number)


def test_loss_is_charged_with_the_wait_that_it_caused_and_not_with_the_bookies():
    cluster = Cluster()
    for number in range(9):
        lose_and_repeat(cluster, number, after_s=0.2)
    publish_while_the_bookies_stand_still(cluster, 9)
    lose_and_repeat(cluster, 10, after_s=1.5)
    report = cluster.network.diagnose(select=["packet-loss"])
    assert "1 message waited up to 1.5 s" in only(report, "packet-loss").harm


def test_waits_for_bookies_do_not_go_under_an_earlier_reset():
    cluster = Cluster()
    cluster.publish(0)
    cluster.app.server.rst(ttl=200)
    cluster.reconnect()
    publish_while_the_bookies_stand_still(cluster, 1)
    report = cluster.network.diagnose(select=["reset-injected", "server-stalled", "slow-publish"])
    assert causes(report) == ["reset-injected", "server-stalled", "server-stalled"]
    assert only(report, "slow-publish").caused_by.startswith("server-stalled")


def test_a_reset_of_a_bookies_connection_is_not_charged_with_a_later_wait_on_that_ledger():
    cluster = Cluster()
    cluster.publish(0)
    cluster.send(1)
    cluster.write(1, answering=1)
    cluster.bookies[1].server.rst(ttl=200)
    cluster.bookies[1] = cluster.network.connect(BROKER, BOOKIES[1])
    cluster.network.wait(2)
    cluster.confirm(1)
    cluster.network.wait(60)
    publish_while_the_bookies_stand_still(cluster, 2)
    report = cluster.network.diagnose(select=["reset-injected"])
    assert "1 message waited up to 2.0 s" in only(report, "reset-injected").harm


def test_a_stall_is_not_charged_with_a_later_reconnect():
    cluster = Cluster()
    cluster.app.exchange(pulsar.PING, pulsar.PONG, after=8)
    cluster.network.wait(5)
    cluster.publish(0)
    cluster.app.server.rst(ttl=200)
    cluster.reconnect()
    report = cluster.network.diagnose(select=["reset-injected", "server-stalled"])
    assert "reconnect" in only(report, "reset-injected").harm
    assert "reconnect" not in only(report, "server-stalled").harm


def test_a_client_that_is_back_before_the_broker_sees_the_reset_had_to_reconnect():
    cluster = Cluster()
    old = cluster.app
    cluster.reconnect()
    old.client.rst(ttl=200)
    report = cluster.network.diagnose(select=["reset-injected"])
    assert only(report, "reset-injected").harm == "1 producer had to reconnect."


def test_sends_that_queue_behind_a_hung_add_count_although_they_reach_no_bookie():
    cluster = Cluster()
    cluster.send(0)
    cluster.write(0, answering=1)
    for number in range(1, 5):
        cluster.network.wait(2)
        cluster.send(number)
    cluster.network.wait(5)
    cluster.app.exchange(pulsar.PING, pulsar.PONG)
    t = cluster.network.tables()
    assert harm_on(t, [1], [t.start_ns]).publishes.unconfirmed.value == 5


def test_a_cause_costs_all_that_its_symptom_does():
    cluster = Cluster()
    pulsar.create_producer(cluster.app, "second", producer_id=1)
    cluster.send(0, pulsar.entry())
    cluster.app.client.send(pulsar.send(1, producer_id=1))
    cluster.bookies[0].client.send(bookkeeper.add(LEDGER, 0, pulsar.entry()), lost=True)
    cluster.bookies[0].client.repeat(7)
    cluster.network.wait(40)
    cluster.app.exchange(pulsar.PING, pulsar.PONG)
    alone = only(cluster.network.diagnose(select=["peer-unreachable"]), "peer-unreachable")
    report = cluster.network.diagnose(select=["peer-unreachable", "slow-publish"])
    assert causes(report) == ["peer-unreachable"]
    assert alone.metrics["unconfirmed_messages"] == 1
    assert only(report, "peer-unreachable").metrics["unconfirmed_messages"] == 2
    assert "2 of the 2 messages" in only(report, "peer-unreachable").harm


def test_another_clusters_entries_are_not_taken_for_ours():
    """Both have the same bytes and ids. Ours is never confirmed, and its bookies store nothing."""
    cluster = Cluster()
    network, stored = cluster.network, pulsar.entry()
    app, bookie = (
        pulsar.connect(network, "10.9.0.100", "10.9.0.10:6650"),
        network.connect("10.9.0.10", "10.9.0.21:3181"),
    )
    pulsar.create_producer(app)
    cluster.send(0, stored)
    app.client.send(pulsar.send(0, stored))
    cluster.write(0, stored, answering=0)
    bookie.exchange(bookkeeper.add(LEDGER, 0, stored), bookkeeper.added(LEDGER, 0))
    app.server.send(pulsar.receipt(0, LEDGER, 0))
    network.wait(40)
    cluster.app.exchange(pulsar.PING, pulsar.PONG)
    t = network.tables()
    publishes = harm_on(t, [0], [t.start_ns]).publishes
    assert (publishes.unconfirmed.value, publishes.stored_on) == (1, ())


@pytest.mark.parametrize(("second_id", "doubled"), [(0, None), (1, 1)])
def test_a_resend_that_is_delivered_under_two_ids_is_doubled(second_id, doubled):
    cluster, stored = Cluster(), pulsar.entry()
    worker = cluster.consumer()
    cluster.send(0, stored)
    worker.server.send(pulsar.message(LEDGER, 0, stored))
    cluster.app.server.rst(ttl=200)
    cluster.network.wait(2)
    cluster.reconnect()
    cluster.send(0, stored)
    cluster.confirm(0, entry=second_id)
    finding = only(cluster.network.diagnose(select=["reset-injected"]), "reset-injected")
    assert finding.metrics.get("doubled_messages") == doubled


@pytest.mark.parametrize(
    ("frame", "felt"),
    [(pulsar.message(LEDGER, 0), "1 message sent to consumers got no TCP ACK"), (pulsar.PING, "1 consumer lost")],
    ids=["message", "ping"],
)
def test_a_vanished_host_costs_what_its_users_felt(frame, felt):
    cluster = Cluster()
    worker = cluster.consumer()
    worker.server.send(frame, lost=True)
    worker.server.repeat(7)
    assert only(cluster.network.diagnose(select=["peer-unreachable"]), "peer-unreachable").harm.startswith(felt)


def test_where_no_message_suffers_the_harm_says_so():
    cluster = Cluster()
    cluster.app.exchange(pulsar.PING, pulsar.PONG, after=8)
    assert only(cluster.network.diagnose(select=["server-stalled"]), "server-stalled").harm.startswith("No harm to")
