import pytest

from tests.support import pulsar
from tests.support.consumers import LEDGER, Script, both_starts


def skipping(ack_after=None, **fields):
    script = Script("Exclusive")
    worker = script.worker(**fields)
    entry = script.deliver(1, worker, ack_after)
    script.deal([worker], 2, 120, every=4)
    return script, worker, entry


@both_starts
def test_a_skipped_entry_is_a_hole(late):
    (finding,) = skipping()[0].findings("ack-hole", late=late)
    assert (finding.confidence, finding.metrics["later_messages"]) == ("likely", 30)
    assert "7:1 " in finding.title


def test_a_slow_task_and_a_reader_leave_no_hole():
    assert not skipping(ack_after=100)[0].findings("ack-hole")
    assert not skipping(durable=False)[0].findings("ack-hole")


def test_a_cumulative_or_missed_ack_leaves_no_hole():
    for ack_type, missed in (("Cumulative", False), ("Individual", True)):
        script, worker, entry = skipping()
        script.says(3, worker.client, pulsar.ack(LEDGER, entry + (not missed), ack_type=ack_type), missed=missed)
        assert not script.findings("ack-hole")


@both_starts
@pytest.mark.parametrize("compacted", [True, False])
def test_a_batch_that_compaction_thinned_is_not_the_handlers_fault(late, compacted):
    script = Script("Failover")
    worker = script.worker(read_compacted=compacted)
    members = pulsar.batch_payload([None], compacted_out=compacted) + pulsar.batch_payload(["kept"])
    script.says(1, worker.server, pulsar.message(LEDGER, 0, pulsar.entry(members, num_messages_in_batch=2)))
    script.deal([worker], 2, 120, every=4)
    (finding,) = script.findings("ack-hole", late=late)
    assert ("cumulatively" in finding.remedy.for_good) == compacted
