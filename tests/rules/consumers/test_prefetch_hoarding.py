import pytest

from pcapflow.anonymize.mapping import Mapping
from pcapflow.model.ids import SubscriptionId
from tests.support import pulsar
from tests.support.consumers import SEGMENTS, Script, second
from tests.support.network import causes, diagnose, only
from tests.support.recordings import recorded


def test_three_tasks_on_a_real_cluster():
    report = recorded("prefetch-three-tasks")
    finding = only(report, "prefetch-hoarding")
    assert causes(report) == ["prefetch-hoarding"]
    assert finding.subjects == ("worker-1",)
    assert "took 60 s" in finding.harm and "about 20 s" in finding.harm
    assert {104, 121, 214, 215, 223, 314} == {item.packet for item in finding.evidence}
    assert "Java refuses 0 on a partitioned topic" in finding.remedy.for_good
    assert finding.scope.subscriptions == (SubscriptionId("persistent://public/default/tasks", "work"),)
    assert len(finding.scope.topics) == 3


@pytest.mark.parametrize(("bursts", "severity"), [(1, "info"), (4, "warning")])
def test_one_brief_burst_is_no_warning(bursts, severity):
    script = Script()
    busy, _ = script.worker(), script.worker()
    for burst in range(bursts):
        queue_up(script, busy, 1 + 20 * burst, [0.2 * n for n in range(1, 21)])
    assert [finding.severity for finding in script.findings("prefetch-hoarding")] == [severity]


@pytest.mark.parametrize("topic", ["orders", "orders/5555-aaa9-1"])
def test_three_tasks_on_three_segments(topic):
    script = Script()
    first, *_ = (script.worker(1, f"w{n}-seg-{{}}", topics=SEGMENTS) for n in range(3))
    for n in range(3):
        script.deliver(1, first, ack_after=20 * (n + 1), partition=n)
    capture = script.play(until=70).load().narrow(topic=topic)
    assert only(diagnose(capture), "prefetch-hoarding").subjects == ("w0",)
    assert only(diagnose(capture, mapping=Mapping()), "prefetch-hoarding").subjects == ("anon-consumer-1",)


def queue_up(script, worker, at, times):
    for took in times:
        script.deliver(at, worker, ack_after=took)


@pytest.mark.parametrize(
    ("client", "setting"),
    [
        ("Pulsar-Java-v3.0.5", "receiverQueueSize(1)"),
        ("Pulsar Go v0.12", "ReceiverQueueSize: 1"),
        ("2.10.3", "size of 1"),
    ],
)
def test_a_short_hoard_in_a_long_capture(client, setting):
    script = Script()
    workers = [script.worker(client=client) for _ in range(2)]
    script.deal(workers, 1, 590, every=20)
    queue_up(script, workers[0], 600, [0.5 * n for n in range(1, 21)])
    script.deal(workers, 620, 1200, every=20)
    finding = only(script.play().diagnose(), "prefetch-hoarding")
    assert (second(finding.scope.start_ns), second(finding.scope.end_ns)) == (600, 610)
    assert finding.metrics["messages"] == 20
    assert setting in finding.remedy.for_good


@pytest.mark.parametrize(
    ("kind", "peer", "times"),
    [
        pytest.param("Shared", {}, [10, 10, 10, 10], id="side by side"),
        pytest.param("Shared", {}, [16, 4, 12, 2, 8], id="out of order"),
        pytest.param("Shared", {}, [0.2, 0.4, 0.6, 0.8], id="soon done"),
        pytest.param("Shared", {}, [None, None, None, 0.1], id="skipped"),
        pytest.param("Shared", {"priority_level": 1}, [5, 10, 15, 20], id="lower priority"),
        pytest.param("Shared", {"queue": 0}, [5, 10, 15, 20], id="no room"),
        pytest.param("Shared", {"subscription": "other"}, [5, 10, 15, 20], id="no peer"),
        pytest.param("Failover", {}, [5, 10, 15, 20], id="standby"),
        pytest.param("Key_Shared", {}, [5, 10, 15, 20], id="keyed"),
    ],
)
def test_near_misses(kind, peer, times):
    script = Script(kind)
    busy, _ = script.worker(), script.worker(**peer)
    queue_up(script, busy, 1, times)
    assert causes(script.play(until=22).diagnose()) == []


def test_equally_busy_consumers_hoard_nothing():
    script = Script()
    for worker in script.worker(), script.worker():
        queue_up(script, worker, 1, [5, 10, 15, 20])
    assert causes(script.play().diagnose()) == []


def test_a_slow_consumer_with_the_smallest_queue_takes_fewer():
    script = Script()
    slow, fast = script.worker(queue=1), script.worker(queue=1)
    for n in range(10):
        script.deliver(1 + 2 * max(n - 1, 0), slow, ack_after=4 if n else 2, flow=False)
        script.says(0.99 + 2 * n, slow.client, pulsar.flow(1))
    script.deal([fast], 1, 21)
    assert causes(script.play().diagnose()) == []
