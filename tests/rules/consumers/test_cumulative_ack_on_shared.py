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


def test_a_type_that_is_inferred_is_never_certain():
    script = Script()
    workers = script.worker(), script.worker()
    for n in range(30):
        entry = script.deliver(1 + n, workers[n % 2])
        script.says(1.1 + n, workers[n % 2].client, pulsar.ack(LEDGER, entry, ack_type="Cumulative"))
    assert [finding.confidence for finding in script.findings("cumulative-ack-on-shared", late=True)] == ["likely"]


def test_a_consumer_from_before_the_capture_is_no_peer_of_one_that_gets_the_same_entries():
    script = Script()
    auditor, joiner = script.worker(), script.joins(40, 1)
    for n in range(60):
        entry = script.deliver(1 + n, auditor)
        script.says(1.1 + n, auditor.client, pulsar.ack(LEDGER, entry, ack_type="Cumulative"))
        if n > 40 and n % 5 == 0:
            script.deliver_again(1 + n, joiner, entry, 0)
    assert script.play(late=True).load().subscriptions["group"].nunique() == 2


@pytest.mark.parametrize(("returns_as", "found"), [("Failover", []), ("Shared", [("audit",)])])
def test_a_later_subscribe_overrules_the_guess(returns_as, found):
    script = Script()
    workers = script.worker(), script.worker()
    for n in range(30):
        entry = script.deliver(1 + n, workers[n % 2])
        kind = {} if n % 2 else {"ack_type": "Cumulative"}
        script.says(1.1 + n, workers[n % 2].client, pulsar.ack(LEDGER, entry, **kind))
    script.says(40, workers[0].server, pulsar.command("CLOSE_CONSUMER", consumer_id=0, request_id=0))
    again = {"topic": "orders", "subscription": "audit", "subType": returns_as, "consumer_name": "audit"}
    script.says(41, workers[0].client, pulsar.command("SUBSCRIBE", consumer_id=0, request_id=9, **again))
    findings = script.findings("cumulative-ack-on-shared", late=True)
    assert [finding.subjects for finding in findings] == found
