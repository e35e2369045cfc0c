import pytest

import pcapflow
from pcapflow.analysis.starvation import Reason, reasons
from tests.support import pulsar
from tests.support.consumers import CAPTURES, Script, recorded
from tests.support.network import only


def test_real_standbys_share_one_note():
    finding = only(recorded("healthy-mixed"), "idle-consumer")
    assert finding.severity == "info"
    assert "(standby)" in finding.title


@pytest.mark.parametrize("capture", ["prefetch-three-tasks", "newcomer-blocked"])
def test_victims_of_a_fault_are_not_called_harmless(capture):
    assert "idle-consumer" not in [finding.rule for finding in recorded(capture).findings]


def beside_a_busy_peer(kind, **fields):
    script = Script(kind)
    busy, _ = script.worker(), script.worker(**fields)
    for n in range(3):
        script.deliver(1 + n, busy, 0.01, key="key")
    return script.play()


@pytest.mark.parametrize(
    ("kind", "fields", "reason"),
    [
        ("Shared", {"queue": 0}, Reason.NO_PERMITS),
        ("Shared", {"priority_level": 1}, Reason.LOWER_PRIORITY),
        ("Shared", {}, Reason.PEERS_TOOK_ALL),
        ("Failover", {}, Reason.STANDBY),
        ("Key_Shared", {}, Reason.NO_KEY),
        ("Shared", {"topics": ["refunds"]}, Reason.NOTHING_PUBLISHED),
    ],
)
def test_each_harmless_reason(kind, fields, reason):
    assert only(beside_a_busy_peer(kind, **fields).diagnose(select="idle-consumer"), "idle-consumer").title.endswith(
        f"worker-2 ({reason})."
    )


def test_the_brokers_own_readers_are_left_out():
    assert beside_a_busy_peer("Shared", topics=["__change_events"]).diagnose(select="idle-consumer").findings == ()


def test_a_real_newcomer_is_blocked():
    (t,) = pcapflow.load(CAPTURES / "newcomer-blocked.pcap.zst").points
    assert reasons(t).fillna("").tolist() == ["", Reason.BLOCKED]


@pytest.mark.parametrize(
    ("host", "topic", "stored", "reason"),
    [
        ("10.1.0.101", "refunds", {}, Reason.UNSEEN_CLIENTS),
        ("10.1.0.100", None, {}, Reason.UNSEEN_TOPICS),
        ("10.1.0.100", "orders", {}, Reason.UNSENT),
        ("10.1.0.100", "orders", {"deliver_at_time": 1_900_000_000_000}, Reason.ONLY_DELAYED),
        ("10.1.0.100", "refunds", {}, Reason.NOTHING_PUBLISHED),
    ],
)
def test_nothing_was_published_is_said_only_where_the_capture_shows_it(host, topic, stored, reason):
    script = Script()
    script.worker()
    source = pulsar.connect(script.network, host)
    if topic:
        pulsar.create_producer(source, topic=topic)
    source.exchange(pulsar.send(0, pulsar.entry(**stored)), pulsar.receipt(0, 7, 0))
    assert reasons(script.network.tables()).tolist() == [reason]


@pytest.mark.parametrize(("ack_after", "reason"), [(20, Reason.UNSEEN_PEERS), (0.01, Reason.NOTHING_PUBLISHED)])
def test_a_consumer_of_unknown_subscription_may_hold_everything(ack_after, reason):
    script = Script()
    script.deliver(1, script.worker(), ack_after)
    script.network.start_capture()
    script.worker()
    assert reasons(script.play().tables()).dropna().tolist() == [reason]
