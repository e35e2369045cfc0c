import pytest

from tests.support import pulsar
from tests.support.consumers import BUCKETS, Script, second
from tests.support.network import only
from tests.support.recordings import recorded


def test_a_real_broker_holds_back_a_draining_key():
    assert only(recorded("key-faults"), "newcomer-blocked").subjects == ("drain-1",)


def test_a_real_classic_dispatcher_blocks_the_newcomer():
    finding = only(recorded("newcomer-blocked"), "newcomer-blocked")
    assert (finding.subjects, finding.metrics["entries"]) == (("worker-1",), 472)


def newcomer(ack_after=None, permits=1000, withheld=True, **fields):
    script = Script("Key_Shared")
    old, new = script.worker(**fields), script.joins(2, 1, **fields)
    script.deliver(1, old, ack_after, key="forgotten")
    if permits:
        script.says(2, new.client, pulsar.flow(permits))
    for n in range(15):
        script.deliver(3 + n, old, 0.01, key=f"key-{n % 3}")
        script.entries += withheld
    return script.play().diagnose(select="newcomer-blocked")


@pytest.mark.parametrize("mode", [None, BUCKETS])
def test_without_producers_the_ids_passed_over_show_the_hold(mode):
    finding = only(newcomer(keySharedMeta=mode), "newcomer-blocked")
    assert (finding.confidence, finding.metrics["entries"], second(finding.scope.start_ns)) == ("possible", 14, 2)


@pytest.mark.parametrize(
    "change",
    [
        {"ack_after": 3},
        {"permits": 0},
        {"withheld": False},
        {"withheld": False, "keySharedMeta": BUCKETS},
        {"keySharedMeta": {"keySharedMode": "AUTO_SPLIT", "allowOutOfOrderDelivery": True}},
    ],
    ids=str,
)
def test_newcomers_that_are_not_blocked(change):
    assert "newcomer-blocked" not in [finding.rule for finding in newcomer(**change).findings]


def test_one_draining_key_waits_while_others_flow():
    script = Script("Key_Shared")
    old, new, source = script.worker(), script.joins(2, 1), pulsar.connect(script.network, "10.1.0.100")
    pulsar.create_producer(source)
    script.says(2, new.client, pulsar.flow(1000))
    script.deliver(1, old, key="forgotten")
    for n in range(15):
        script.deliver(3 + n, new, 0.01, key=f"key-{n}")
        script.entries += 1
        script.says(3.5 + n, source.client, pulsar.send(n, pulsar.entry(sequence_id=n, partition_key="forgotten")))
        script.says(3.6 + n, source.server, pulsar.receipt(n, 7, script.entries))
    finding = only(script.play(until=20).diagnose(select="newcomer-blocked"), "newcomer-blocked")
    assert "nothing of 1 key" in finding.title
    assert finding.metrics["entries"] == 15
