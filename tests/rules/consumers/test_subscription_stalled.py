import pytest

from tests.support import pulsar
from tests.support.consumers import LEDGER, Script, both_starts, recorded
from tests.support.network import only


def test_the_limits_of_a_real_broker_are_named():
    blocked, throttled = (f for f in recorded("unacked-consumer").findings if f.rule == "subscription-stalled")
    assert (blocked.severity, blocked.metrics["limit"], blocked.metrics["messages"]) == ("critical", 200, 500)
    assert (round(throttled.metrics["sent_per_s"]), round(throttled.metrics["published_per_s"])) == (8, 20)
    finding = only(recorded("unacked-subscription"), "subscription-stalled")
    assert finding.metrics["unacked"] == 303
    assert "fits maxUnackedMessagesPerSubscription=300." in finding.why


def published(queue=1000, backlog=0, **fields):
    """One entry a second, for a minute."""
    script = Script()
    worker, shop = script.worker(queue), pulsar.connect(script.network, "10.1.0.99")
    pulsar.create_producer(shop)
    for n in range(1, 61):
        script.says(n, shop.client, pulsar.send(n, pulsar.entry(sequence_id=n, **fields)))
        script.says(n + 0.01, shop.server, pulsar.receipt(n, LEDGER, backlog + n))
    return script, worker


@both_starts
def test_delivery_falls_behind(late):
    script, worker = published()
    script.deal([worker], 1.1, 61, every=2)
    (finding,) = script.findings("subscription-stalled", late=late)
    assert finding.metrics["sent_per_s"] == pytest.approx(0.5, abs=0.05)


@both_starts
def test_a_slow_consumer_is_no_stall(late):
    script, worker = published(queue=1)
    script.deal([worker], 1.1, 61, every=2, ack_after=1.99)
    assert not script.findings("subscription-stalled", late=late)


def test_catching_up_is_no_stall():
    script, worker = published(backlog=200)
    script.deal([worker], 1.1, 61, every=0.5)
    assert not script.findings("subscription-stalled")


@pytest.mark.parametrize("delayed", [True, False])
def test_delayed_messages_are_no_stall(delayed):
    script, _ = published(**({"deliver_at_time": 1_900_000_000_000} if delayed else {}))
    assert len(script.findings("subscription-stalled")) == (not delayed)
