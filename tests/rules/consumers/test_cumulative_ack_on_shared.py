import pytest

from tests.support import pulsar
from tests.support.consumers import LEDGER, Script, both_starts


@both_starts
@pytest.mark.parametrize("kind", ["Shared", "Failover"])
def test_cumulative_acks_are_ignored_only_where_entries_are_shared(kind, late):
    script = Script(kind)
    workers = script.worker(), script.worker()
    for n in range(30):
        worker = workers[n % 2 if kind == "Shared" else n // 15]
        entry = script.deliver(1 + n, worker)
        script.says(1.1 + n, worker.client, pulsar.ack(LEDGER, entry, ack_type="Cumulative"))
    findings = script.findings("cumulative-ack-on-shared", late=late)
    assert [finding.metrics["messages"] for finding in findings] == [30] * (kind == "Shared")
