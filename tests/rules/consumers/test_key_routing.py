import pytest

from tests.support import pulsar
from tests.support.consumers import Script, recorded, second
from tests.support.network import causes, not_checked, only

# Their slots are 21571 and 59329.
LOW, HIGH = "canary-key-0", "canary-key-2"
RULES = (
    "mixed-key-batches keyless-messages hash-range-gap newcomer-blocked consumer-churn key-order-broken idle-consumer"
)


def test_four_faults_on_a_real_cluster_stay_four_causes():
    report = recorded("key-faults")
    assert causes(report) == ["consumer-churn", "hash-range-gap", "mixed-key-batches", "newcomer-blocked"]
    assert only(report, "hash-range-gap").metrics["uncovered_share"] == pytest.approx(10000 / 65536, abs=1e-4)
    assert only(report, "mixed-key-batches").subjects == ("batches", "persistent://public/default/batches")
    assert only(report, "newcomer-blocked").subjects == ("drain-1",)
    assert only(report, "consumer-churn").metrics["joins"] == 7
    assert "canary" not in repr(report)


def test_a_real_negative_acknowledgement_lets_later_messages_pass():
    finding = only(recorded("key-faults-java"), "key-order-broken")
    assert (finding.metrics, finding.subjects[0]) == ({"messages": 7, "keys": 1}, "nack-1")


def test_compressed_batches_are_opened():
    assert causes(recorded("mixed-key-batches-zstd")) == ["mixed-key-batches"]


def batches(kind="Key_Shared", mixed=True, workers=2):
    script = Script(kind)
    team = [script.worker() for _ in range(workers)]
    for n in range(30):
        keys = [f"key-{(n + i * mixed) % 5}" for i in range(3)]
        script.deliver(1 + n / 10, team[(n if kind == "Shared" else n % 5) % workers], 0.01, batch=keys)
    return script


@pytest.mark.parametrize(("late", "confidence"), [(False, "certain"), (True, "likely")])
def test_mixed_batches(late, confidence):
    finding = only(batches().play(late=late).diagnose(select=RULES), "mixed-key-batches")
    assert (finding.confidence, finding.metrics["split_keys"]) == (confidence, 5)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("change", [{"kind": "Shared"}, {"mixed": False}, {"workers": 1}], ids=str)
def test_harmless_batches(change, late):
    assert causes(batches(**change).play(late=late).diagnose(select=RULES)) == []


def keyless(server, owners=1, count=60):
    script = Script("Key_Shared")
    team = [pulsar.connect(script.network, f"10.1.0.{101 + n}", server=server) for n in range(2)]
    for n, connection in enumerate(team):
        pulsar.subscribe(connection, f"worker-{n + 1}", "Key_Shared")
    script.deal(team[:owners], 1, 1 + count / 10, every=0.1)
    return script.play().diagnose(select=RULES)


def test_keyless_messages_on_an_old_broker():
    report = keyless("3.0.7")
    assert causes(report) == ["keyless-messages"]
    assert only(report, "keyless-messages").metrics == {"messages": 60, "keyless_share": 1}
    assert "idle-consumer" not in [finding.rule for finding in report.findings]


@pytest.mark.parametrize(("server", "change"), [("4.0.0", {}), ("3.0.7", {"owners": 2}), ("3.0.7", {"count": 10})])
def test_keyless_near_misses(server, change):
    assert "keyless-messages" not in causes(keyless(server, **change))


def sticky(script, first, last):
    return script.worker(keySharedMeta={"keySharedMode": "STICKY", "hashRanges": [{"start": first, "end": last}]})


def ranged(*others, keys=(LOW, HIGH), producer_host="10.1.0.100", hidden_owner=False):
    """The first worker owns LOW. HIGH is delivered only to a `hidden_owner`, which subscribed before the capture."""
    script = Script("Key_Shared")
    if hidden_owner:
        hidden = sticky(script, 30000, 65535)
        script.network.start_capture()
    low, _ = sticky(script, 0, 29999), [sticky(script, *other) for other in others]
    source = pulsar.connect(script.network, producer_host)
    pulsar.create_producer(source)
    for n in range(1, 11):
        key = keys[n % len(keys)]
        script.says(n, source.client, pulsar.send(n, pulsar.entry(sequence_id=n, partition_key=key)))
        script.says(n + 0.01, source.server, pulsar.receipt(n, 7, n))
        if key == LOW or hidden_owner:
            script.deliver(n + 0.02, low if key == LOW else hidden, 0.01, key=key)
        else:
            script.entries += 1
    return script.play().diagnose(select=RULES)


def test_a_gap_between_ranges():
    finding = only(ranged((60000, 65535)), "hash-range-gap")
    assert (finding.severity, finding.metrics["messages"]) == ("warning", 5)
    assert "30000 to 59999" in finding.title


def test_a_gap_that_nothing_falls_into_is_a_note():
    assert only(ranged(keys=[LOW]), "hash-range-gap").severity == "info"


def test_ranges_that_are_complete():
    report = ranged((30000, 65535), keys=[LOW])
    assert [finding.rule for finding in report.findings] == ["idle-consumer"]
    assert "worker-2 (no published key is in its hash range)" in report.findings[0].title


def test_the_owner_may_have_subscribed_before_the_capture():
    assert causes(ranged(hidden_owner=True)) == []


def test_a_capture_at_one_client_cannot_see_the_other_ranges():
    report = ranged(producer_host="10.1.0.101")
    assert causes(report) == []
    assert "other hosts" in not_checked(report)["hash-range-gap"]


def joins(script, at, number, **fields):
    connection = pulsar.connect(script.network, f"10.1.0.{150 + number}")
    fields |= {"topic": "orders", "subscription": "work", "subType": "Key_Shared", "consumer_name": f"new-{number}"}
    script.says(at, connection.client, pulsar.command("SUBSCRIBE", consumer_id=0, request_id=1, **fields))
    script.says(at, connection.server, pulsar.command("SUCCESS", request_id=1))
    return connection


def test_a_real_classic_dispatcher_blocks_the_newcomer():
    finding = only(recorded("newcomer-blocked"), "newcomer-blocked")
    assert (finding.subjects, finding.metrics["entries"]) == (("worker-1",), 472)


def newcomer(ack_after=None, permits=1000, withheld=True, **fields):
    script = Script("Key_Shared")
    old, new = script.worker(**fields), joins(script, 2, 1, **fields)
    script.deliver(1, old, ack_after, key="forgotten")
    if permits:
        script.says(2, new.client, pulsar.flow(permits))
    for n in range(15):
        script.deliver(3 + n, old, 0.01, key=f"key-{n % 3}")
        script.entries += withheld
    return script.play().diagnose(select=RULES)


def test_without_producers_the_ids_passed_over_show_the_hold():
    finding = only(newcomer(), "newcomer-blocked")
    assert (finding.confidence, finding.metrics["entries"], second(finding.scope.start_ns)) == ("possible", 14, 2)


@pytest.mark.parametrize(
    "change",
    [
        {"ack_after": 3},
        {"permits": 0},
        {"withheld": False},
        {"keySharedMeta": {"keySharedMode": "AUTO_SPLIT", "allowOutOfOrderDelivery": True}},
    ],
    ids=str,
)
def test_newcomers_that_are_not_blocked(change):
    assert "newcomer-blocked" not in [finding.rule for finding in newcomer(**change).findings]


def test_one_draining_key_waits_while_others_flow():
    script = Script("Key_Shared")
    old, new, source = script.worker(), joins(script, 2, 1), pulsar.connect(script.network, "10.1.0.100")
    pulsar.create_producer(source)
    script.says(2, new.client, pulsar.flow(1000))
    script.deliver(1, old, key="forgotten")
    for n in range(15):
        script.deliver(3 + n, new, 0.01, key=f"key-{n}")
        script.entries += 1
        script.says(3.5 + n, source.client, pulsar.send(n, pulsar.entry(sequence_id=n, partition_key="forgotten")))
        script.says(3.6 + n, source.server, pulsar.receipt(n, 7, script.entries))
    finding = only(script.play(until=20).diagnose(select=RULES), "newcomer-blocked")
    assert "nothing of 1 key" in finding.title
    assert finding.metrics["entries"] == 15


def visits(starts, stay=2, closer="client"):
    script = Script("Key_Shared")
    steady = script.worker()
    for number, at in enumerate(starts):
        visitor = joins(script, at, number)
        script.says(at, visitor.client, pulsar.flow(10))
        script.deliver(at + 0.1, visitor, 0.01, key=f"key-{number}")
        script.says(at + stay, getattr(visitor, closer), pulsar.command("CLOSE_CONSUMER", consumer_id=0, request_id=2))
        script.deliver(at + stay + 0.1, steady, 0.01, key=f"key-{number}")
    return script.play().diagnose(select=RULES)


def test_churn():
    assert only(visits([1, 5, 9, 13]), "consumer-churn").metrics == {
        "joins": 4,
        "key_moves": 3,
        "abandoned_messages": 0,
    }


@pytest.mark.parametrize(
    ("starts", "change"),
    [
        pytest.param([1, 5], {}, id="two restarts"),
        pytest.param([1, 2, 3, 4, 5], {"stay": 10}, id="scaled up, then down"),
        pytest.param([1, 5, 9, 13], {"closer": "server"}, id="closed by the broker"),
        pytest.param([1, 400, 800, 1200], {}, id="far apart"),
    ],
)
def test_comings_and_goings_that_are_no_churn(starts, change):
    assert "consumer-churn" not in causes(visits(starts, **change))


def retried(times, same_key=True, first_ack=None, kind="Key_Shared", **fields):
    """An entry comes again after the next one was acknowledged."""
    script = Script(kind)
    worker = script.worker(**fields)
    for n in range(times):
        failed = script.deliver(1 + n, worker, first_ack, key=f"key-{n}")
        script.deliver(1.1 + n, worker, 0.01, key=f"key-{n}" if same_key else "other")
        again = pulsar.message(7, failed, pulsar.entry(partition_key=f"key-{n}"), redelivery_count=1)
        script.says(1.5 + n, worker.server, again)
        script.says(1.6 + n, worker.client, pulsar.ack(7, failed))
    return [finding for finding in script.play().diagnose(select=RULES).findings if finding.rule == "key-order-broken"]


@pytest.mark.parametrize(("times", "severity"), [(1, "info"), (4, "warning")])
def test_retries_break_the_order(times, severity):
    (finding,) = retried(times)
    assert (finding.severity, finding.metrics["messages"], len(finding.evidence)) == (severity, times, 3)


@pytest.mark.parametrize(
    "change",
    [
        {"same_key": False},
        {"first_ack": 0.01},
        {"kind": "Shared"},
        {"keySharedMeta": {"keySharedMode": "AUTO_SPLIT", "allowOutOfOrderDelivery": True}},
    ],
    ids=str,
)
def test_retries_that_break_no_promise(change):
    assert retried(4, **change) == []


@pytest.mark.parametrize(("first_takes", "found"), [(4, ["key-order-broken"]), (0.9, [])])
def test_a_key_at_two_consumers_at_once(first_takes, found):
    script = Script("Key_Shared")
    first, other = script.worker(), script.worker()
    script.deliver(1, first, first_takes, key=LOW)
    script.deliver(2, other, 0.1, key=LOW)
    assert causes(script.play().diagnose(select=RULES)) == found
