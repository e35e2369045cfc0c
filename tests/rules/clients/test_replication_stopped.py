import pytest

from tests.support import pulsar
from tests.support.consumers import LEDGER, Script, both_starts
from tests.support.network import causes, not_checked, only

RULE = "replication-stopped"


def replicating(stops=20, receipts_until=99, missed=False, **later):
    """One entry a second for 70 s. Those after the stop have the metadata `later`."""
    script = Script()
    shop, link = (
        pulsar.connect(script.network, "10.1.0.99"),
        pulsar.connect(script.network, "10.1.0.10", "10.2.0.10:6650"),
    )
    pulsar.create_producer(shop)
    pulsar.create_producer(link, "pulsar.repl.north-->south", producer_id=1)
    for n in range(1, 71):
        script.says(n, shop.client, pulsar.send(n, pulsar.entry(sequence_id=n, **(later if n > stops else {}))))
        script.says(n + 0.01, shop.server, pulsar.receipt(n, LEDGER, n))
        if n <= stops or missed:
            copy = pulsar.send(n, pulsar.entry(sequence_id=n, replicated_from="north"), 1)
            script.says(n + 0.02, link.client, copy, missed=n > stops)
        if n <= min(stops, receipts_until):
            script.says(n + 0.05, link.server, pulsar.receipt(n, 900, n, 1))
    return script, link


@both_starts
def test_a_replicator_that_stops(late):
    report = replicating()[0].play(late=late).diagnose()
    finding = only(report, RULE)
    assert (causes(report), finding.subjects, finding.metrics["messages"]) == ([RULE], ("10.1.0.10",), 50)


def test_one_that_never_starts():
    assert replicating(stops=0)[0].findings(RULE)[0].metrics["messages"] == 70


@pytest.mark.parametrize(
    "change",
    [{"stops": 50}, {"receipts_until": 19}, {"missed": True}, {"replicate_to": ["north"]}, {"replicated_from": "east"}],
    ids=["briefly", "awaits a receipt", "not captured", "stays local", "came from elsewhere"],
)
def test_silences_that_are_not_the_sources_fault(change):
    assert not replicating(**change)[0].findings(RULE)


@pytest.mark.parametrize(("closer", "admitted"), [("client", False), ("server", True)])
def test_one_that_is_closed(closer, admitted):
    script, link = replicating()
    script.says(21, getattr(link, closer), pulsar.command("CLOSE_PRODUCER", producer_id=1, request_id=9))
    report = script.play().diagnose(select=RULE)
    assert (report.findings, RULE in not_checked(report)) == ((), admitted)
