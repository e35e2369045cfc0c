import pytest

from tests.support.consumers import Script
from tests.support.network import causes, only
from tests.support.recordings import recorded


def test_one_batch_on_a_real_cluster():
    report = recorded("batch-hoarding")
    finding = only(report, "batch-hoarding")
    assert causes(report) == ["batch-hoarding"]
    assert (finding.subjects, finding.metrics["messages"]) == (("worker-1", "scheduler"), 18)
    assert "enableBatching(false)" in finding.remedy.for_good


@pytest.mark.parametrize(("took", "found"), [(12, ["possible"]), (0.5, []), (None, [])])
def test_a_batch_that_shows_no_progress(took, found):
    script = Script()
    busy, _ = script.worker(), script.worker()
    script.deliver(1, busy, ack_after=took, batch=[None] * 30)
    report = script.play(until=15).diagnose()
    assert [f.confidence for f in report.findings if f.rule == "batch-hoarding"] == found
