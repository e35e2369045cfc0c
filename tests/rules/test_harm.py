"""Two faults on one producer's connection: each is charged with its own harm only."""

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
