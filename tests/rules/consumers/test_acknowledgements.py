import pytest

from tests.support import pulsar
from tests.support.consumers import LEDGER, Script, recorded
from tests.support.network import only

both_starts = pytest.mark.parametrize("late", [False, True])


def found(script, rule, **options):
    return [finding for finding in script.play(**options).diagnose(select=rule).findings if finding.rule == rule]


def hand_back(script, at, worker, entry):
    ids = [{"ledgerId": LEDGER, "entryId": entry}]
    script.says(at, worker.client, pulsar.command("REDELIVER_UNACKNOWLEDGED_MESSAGES", consumer_id=0, message_ids=ids))


def deliver_again(script, at, worker, entry, count):
    script.says(at, worker.server, pulsar.message(LEDGER, entry, redelivery_count=count))


def test_on_a_real_cluster():
    assert only(recorded("ack-timeout"), "ack-timeout").metrics["messages"] == 12
    assert only(recorded("unacked-subscription"), "ack-timeout").subjects == ("slow-1",)
    # Failover, where the broker does not count.
    assert only(recorded("unacked-subscription"), "redelivery-loop").metrics["deliveries"] == 34
    # The topic beside it dead-letters its failed message.
    assert only(recorded("unacked-consumer"), "redelivery-loop").metrics["deliveries"] == 51


def failing(attempts, acked=False, before=0):
    script = Script()
    worker = script.worker()
    for n in range(attempts):
        deliver_again(script, 1 + 3 * n, worker, 1, before + n)
        if acked and n == attempts - 1:
            script.says(2 + 3 * n, worker.client, pulsar.ack(LEDGER, 1))
        else:
            hand_back(script, 3 + 3 * n, worker, 1)
    return script


def test_a_loop_that_began_before_the_capture_is_counted_by_the_broker():
    (finding,) = found(failing(2, before=400), "redelivery-loop", late=True)
    assert finding.metrics["deliveries"] == 402


@pytest.mark.parametrize(("attempts", "acked"), [(5, False), (17, True)])
def test_retries_and_dead_letters_are_neither_loop_nor_timeout(attempts, acked):
    assert not found(failing(attempts, acked), "redelivery-loop")
    assert not found(failing(attempts, acked), "ack-timeout")


def test_a_long_loop_that_ended_is_only_noted():
    assert [finding.severity for finding in found(failing(30, acked=True), "redelivery-loop")] == ["info"]


@both_starts
@pytest.mark.parametrize("finishes", [True, False])
def test_a_timeout_shows_in_the_ack_from_the_consumer_that_gave_up(finishes, late):
    script = Script()
    slow, other = script.worker(), script.worker()
    script.deal([slow, other], 1, 5)
    entry = script.deliver(5, slow, ack_after=12 if finishes else None)
    hand_back(script, 15, slow, entry)
    deliver_again(script, 15.1, other, entry, 1)
    script.says(27, other.client, pulsar.ack(LEDGER, entry))
    assert [round(f.metrics["timeout_s"]) for f in found(script, "ack-timeout", late=late)] == [10] * finishes


def skipping(ack_after=None, **fields):
    script = Script("Exclusive")
    worker = script.worker(**fields)
    entry = script.deliver(1, worker, ack_after)
    script.deal([worker], 2, 120, every=4)
    return script, worker, entry


@both_starts
def test_a_skipped_entry_is_a_hole(late):
    (finding,) = found(skipping()[0], "ack-hole", late=late)
    assert (finding.confidence, finding.metrics["later_messages"]) == ("likely", 30)
    assert "7:1 " in finding.title


def test_a_slow_task_and_a_reader_leave_no_hole():
    assert not found(skipping(ack_after=100)[0], "ack-hole")
    assert not found(skipping(durable=False)[0], "ack-hole")


def test_a_cumulative_or_missed_ack_leaves_no_hole():
    for ack_type, missed in (("Cumulative", False), ("Individual", True)):
        script, worker, entry = skipping()
        script.says(3, worker.client, pulsar.ack(LEDGER, entry + (not missed), ack_type=ack_type), missed=missed)
        assert not found(script, "ack-hole")


@both_starts
@pytest.mark.parametrize("kind", ["Shared", "Failover"])
def test_cumulative_acks_are_ignored_only_where_entries_are_shared(kind, late):
    script = Script(kind)
    workers = script.worker(), script.worker()
    for n in range(30):
        worker = workers[n % 2 if kind == "Shared" else n // 15]
        entry = script.deliver(1 + n, worker)
        script.says(1.1 + n, worker.client, pulsar.ack(LEDGER, entry, ack_type="Cumulative"))
    findings = found(script, "cumulative-ack-on-shared", late=late)
    assert [finding.metrics["messages"] for finding in findings] == [30] * (kind == "Shared")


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
    (finding,) = found(script, "subscription-stalled", late=late)
    assert finding.metrics["sent_per_s"] == pytest.approx(0.5, abs=0.05)


@both_starts
def test_a_slow_consumer_is_no_stall(late):
    script, worker = published(queue=1)
    script.deal([worker], 1.1, 61, every=2, ack_after=1.99)
    assert not found(script, "subscription-stalled", late=late)


def test_catching_up_is_no_stall():
    script, worker = published(backlog=200)
    script.deal([worker], 1.1, 61, every=0.5)
    assert not found(script, "subscription-stalled")


@pytest.mark.parametrize("delayed", [True, False])
def test_delayed_messages_are_no_stall(delayed):
    script, _ = published(**({"deliver_at_time": 1_900_000_000_000} if delayed else {}))
    assert len(found(script, "subscription-stalled")) == (not delayed)
