import pickle
from dataclasses import replace
from functools import cache

import pcapflow
from pcapflow.fleet.combined import combined
from pcapflow.fleet.ids import unnumbered
from pcapflow.fleet.witness import wanted_pairs
from pcapflow.model.finding import Confidence, Evidence, Finding, NotChecked, Remedy, Scope, Severity
from pcapflow.model.report import PointSummary, Report
from pcapflow.report.verdict.as_text import render_text
from tests.support.fleet import BOOKIE, silences
from tests.support.network import causes, only
from tests.support.recordings import CAPTURES, loaded


@cache
def diagnosed(*story):
    return pickle.dumps(silences("10.1.0.1", *story).diagnose(select=["idle-drop"]))


def broker(number, *story, bookie="10.2.0.22"):
    """One story at other addresses, of the same length."""
    return pickle.loads(
        diagnosed(*story).replace(b"10.1.0.1", b"10.1.0.%d" % number).replace(b"10.2.0.22", bookie.encode())
    )


def finding(rule, subjects, connections, at_s=0, cause=None, subscriptions=(), **metrics):
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.LIKELY,
        title="It broke.",
        subjects=tuple(subjects.split()),
        metrics=metrics,
        scope=Scope(at_s * 10**9, at_s * 10**9, connections=tuple(connections.split()), subscriptions=subscriptions),
        harm="It hurt.",
        evidence=(Evidence("f", 1, 0, "", 0, "a:1", "b:2"),),
        remedy=Remedy(),
        rule=rule,
        id=rule,
        caused_by=cause,
    )


def host(*findings, gaps=()):
    return Report(findings, gaps, (), (), (PointSummary(("f",), 1, 1, 0, 0, "", ()),))


def together(*findings):
    return combined({f"h{number}": host(one) for number, one in enumerate(findings)}).findings


def test_the_bracket_is_drawn_from_all_hosts_in_any_order():
    reports = {"a": broker(1, 300, 900), "b": broker(2, 600, 1200), "c": broker(3, 600, 1200)}
    drop = only(combined(reports), "idle-drop")
    assert drop.title.startswith("Something between 3 brokers and bookie 10.2.0.22 drops connections after 10 to 15 ")
    assert [drop.metrics[name] for name in ("survived_idle_s", "killed_idle_s", "connections")] == [600, 900, 3]
    assert [(row[0], *row[3:]) for row in drop.table.rows][:2] == [("a", "300 s", "900 s"), ("b", "600 s", "1,200 s")]
    assert "3 of 3 hosts. In all: 3 connections." in drop.harm and "contradict" not in drop.doubt
    assert drop.why.startswith("A connection survived 600 s of silence at b, and one died after 900 s at a.")
    assert [chart.band for chart in drop.charts] == [(600, 900)]
    assert drop.remedy.now.endswith("That goes for each of the 3.")
    assert combined(dict(reversed(reports.items()))) == combined(reports)


def test_a_healthy_host_narrows_it_only_on_the_way_to_the_same_peer_and_below_the_first_death():
    reports = {"a": broker(1, 300, 900), "calm": broker(2, 700), "inside": broker(3, 1200)}
    elsewhere = combined({"a": reports["a"], "elsewhere": broker(4, 700, bookie="10.9.0.22")})
    assert only(elsewhere, "idle-drop").metrics["survived_idle_s"] == 300
    drop = only(combined(reports), "idle-drop")
    assert (drop.metrics["survived_idle_s"], drop.metrics["killed_idle_s"]) == (700, 900)
    assert "comes from calm" in drop.doubt and "At inside, connections to the same servers survived" in drop.doubt
    assert [row[0] for row in drop.table.rows] == ["a", "calm", "inside"]
    assert drop.remedy == only(reports["a"], "idle-drop").remedy


def test_brackets_that_contradict_each_other_are_not_passed_off_as_one():
    later = only(broker(2, 600, 1200), "idle-drop")
    later = replace(later, metrics=later.metrics | {"survived_idle_s": 1200, "killed_idle_s": 1500})
    drop = only(combined({"a": broker(1, 300, 900), "b": host(later)}), "idle-drop")
    assert "differ by host" in drop.title
    assert "died after 900 s at a, but one survived 1,200 s at b" in drop.doubt
    assert drop.metrics["survived_idle_s"] == 300


def test_paths_with_no_end_in_common_stay_apart():
    reports = {"a": broker(1, 300, 900), "b": broker(2, 300, 900, bookie="10.9.0.22")}
    assert ("10.1.0.1", BOOKIE) in [one.subjects for one in combined(reports).findings]
    assert causes(combined(reports)) == ["idle-drop", "idle-drop"]


def test_a_recorded_stall_seen_from_both_ends_counts_once():
    ends = {
        end: pcapflow.diagnose(
            loaded(f"pause-then-outage-{end}"), select=["peer-unreachable", "server-stalled", "slow-publish"]
        )
        for end in ("app100", "broker1")
    }
    report = combined(ends)
    assert causes(report) == ["peer-unreachable", "server-stalled"]
    stall = only(report, "server-stalled")
    assert stall.metrics["requests"] == 20 and "count once" in stall.harm
    assert [effect.metrics["messages"] for effect in report.consequences(stall)] == [41]


def test_a_recorded_loss_seen_on_both_sides_of_a_nat_counts_once_and_an_mtu_fault_stays_apart():
    paths = {end: CAPTURES / f"bad-paths-{end}.pcap.zst" for end in ("app100", "app101", "broker1")}
    reports = {end: pcapflow.diagnose(path, select=["packet-loss"]) for end, path in paths.items()}
    assert wanted_pairs(reports) == {("app100", "broker1"): {"packet-loss"}, ("app101", "broker1"): {"packet-loss"}}
    report = combined(reports)
    assert [one.metrics.get("segments") for one in report.findings] == [None, 29]
    assert "at least 29 segments" in report.findings[1].title


def test_counts_add_up_and_other_figures_do_not():
    one = finding("slow-bookie", "k:1", "a:1>k:1", slow_requests=5, longest_wait_s=2)
    (slow,) = together(one, finding("slow-bookie", "k:1", "b:1>k:1", slow_requests=7, longest_wait_s=3))
    assert slow.metrics == {"slow_requests": 12, "longest_wait_s": 3}
    assert slow.title == "It broke, as seen at h0; in all, 12 slow requests at 2 hosts."


def test_figures_that_overlap_in_part_give_a_lower_bound():
    one = finding("packet-loss", "a k:1", "a:1>k:1 a:2>k:1", segments=5)
    (loss,) = together(one, finding("packet-loss", "a b k:1", "a:2>k:1 b:1>k:1", segments=7))
    assert "at least 7 segments" in loss.harm


def test_unrelated_faults_stay_apart():
    slow, loss = finding("slow-bookie", "k:1", "a:1>k:1"), finding("packet-loss", "a k:1", "a:1>k:1", segments=5)
    local = finding("server-stalled", "127.0.0.1:1", "127.0.0.1:2>127.0.0.1:1")
    stuck = finding("stuck-consumer", "worker", "a:1>k:1", subscriptions=("orders billing",))
    for pair in (
        (slow, finding("slow-bookie", "j:1", "b:1>j:1")),
        (slow, finding("slow-bookie", "k:1", "b:1>k:1", at_s=3600)),
        (loss, finding("packet-loss", "b k:1", "b:1>k:1", segment_bytes=1448)),
        (local, local),
        (stuck, finding("stuck-consumer", "worker", "b:1>k:1", subscriptions=("orders audit",))),
    ):
        assert len({one.id for one in together(*pair)}) == 2


def test_symptoms_join_under_their_joined_cause():
    def struck(name):
        effect = finding("slow-publish", f"{name}:6650", f"c:1>{name}:6650", cause="slow-bookie", messages=3)
        return host(finding("slow-bookie", "k:1", f"{name}:1>k:1"), effect)

    cause, effect = combined({name: struck(name) for name in "abc"}).findings
    assert (effect.caused_by, effect.metrics, len(effect.subjects)) == (cause.id, {"messages": 9}, 3)


def test_a_symptom_finds_its_cause_at_another_host_and_lends_it_its_severity():
    symptom = replace(finding("peer-unreachable", "k:1", "a:1>k:1"), severity=Severity.CRITICAL)
    cause, effect = together(symptom, finding("reset-lost", "a k:1", "a:1>k:1"))
    assert (cause.rule, cause.severity, effect.caused_by) == ("reset-lost", "critical", cause.id)


def test_what_one_host_lacks_is_no_gap_but_what_it_hides_is():
    lacks, hides = NotChecked("no consumers", blind=False, rule="hot-key"), NotChecked("cut", rule="hot-key")
    assert combined({"a": host(gaps=(lacks,)), "b": host()}).checked == ("hot-key",)
    assert combined({"a": host(gaps=(lacks,)), "b": host(gaps=(lacks,))}).not_checked == (lacks,)
    assert combined({"a": host(gaps=(hides,)), "b": host()}).not_checked == (replace(hides, reason="cut, at a"),)


def test_reasons_that_differ_only_in_a_duration_share_a_line():
    def gaps(*reasons, blind=False):
        hosts = {f"h{at}": host(gaps=(NotChecked(why, blind=blind, rule="r"),)) for at, why in enumerate(reasons)}
        return [gap.reason for gap in combined(hosts).not_checked]

    assert gaps("52 s is short", "6 minutes is short", "900 ms is short") == ["6 minutes is short"]
    assert gaps("5 s is short", "9 s is short", "cut", blind=True) == [
        "9 s is short, at h1; likewise at h0",
        "cut, at h2",
    ]
    assert gaps("no Pulsar traffic in this capture", "no consumers") == ["no consumers"]
    assert gaps("no producers", "no consumers") == ["no producers, at h0", "no consumers, at h1"]


def test_each_release_gets_its_own_advice():
    new, old = broker(1, 300, 900), broker(2, 600, 1200)
    drop = only(old, "idle-drop")
    old = replace(old, findings=(replace(drop, remedy=replace(drop.remedy, for_good="Upgrade.")),))
    advice = only(combined({"new": new, "old": old}), "idle-drop").remedy.for_good
    assert advice == f"At new: {only(new, 'idle-drop').remedy.for_good}\nAt old: Upgrade."


def test_twenty_hosts_stand_in_the_order_of_their_numbers_with_figures_as_people_write_them():
    figures = {"p90_ms": 545.3945, "loss_percent": 2.6025, "key_share": 0.5, "silent_s": 46.04, "sent_per_s": 1.26}
    hosts = {f"b{n}": host(finding("slow-bookie", "k:1", f"b{n}:1>k:1", **figures)) for n in range(1, 21)}
    report = combined(hosts)
    table = report.findings[0].table
    assert [row[0] for row in table.rows] == list(hosts)
    assert table.header[2:-1] == ("P90", "Loss", "Key share", "Silent", "Sent per s")
    assert table.rows[0][2:-1] == ("545 ms", "2.6%", "50%", "46 s", "1.3")
    assert [line for line in render_text(report).splitlines() if line.startswith("Read")] == [
        "Read 20 captures: 20 packets. `--format json` lists them."
    ]


def test_a_fault_at_one_host_names_it():
    report = combined({"a": host(), "b": host(finding("slow-bookie", "k:1", "b:1>k:1"))})
    assert report.findings[0].harm == "It hurt.\nSeen at b, 1 of 2 hosts."


def test_a_fault_that_outlasts_the_capture_of_its_proof_need_not_last_to_the_end():
    def until(end_s, file, fault_s):
        found = finding("slow-bookie", "k:1", f"{file}:1>k:1", at_s=fault_s)
        return replace(host(found), captures=(PointSummary((file,), 1, 1, 0, end_s * 10**9, "", ()),))

    for end_s, at_end in ((90, False), (50, True)):
        report = combined({"a": until(30, "f", 20), "b": until(end_s, "g", 50)})
        assert report.at_edges(report.findings[0]) == (False, at_end)


def test_only_findings_with_something_in_common_are_compared(monkeypatch):
    def stuck(name, number):
        one = finding("stuck-consumer", "worker", f"c:{number}>{name}:1", subscriptions=(f"orders s{number}",))
        return replace(one, id=str(number))

    compared = []
    monkeypatch.setattr("pcapflow.fleet.faults._likeness", lambda *pair: compared.append(pair) or 0)
    report = combined({name: host(*(stuck(name, number) for number in range(50))) for name in "ab"})
    assert len(report.findings) == len(compared) == 50


def test_two_faults_with_one_id_are_numbered_in_a_way_that_can_be_undone():
    slow = replace(finding("slow-bookie", "k:1", "a:1>k:1"), id="slow-bookie-123456")
    later = replace(finding("slow-bookie", "k:1", "b:1>k:1", at_s=3600), id=slow.id)
    ids = [one.id for one in together(slow, later)]
    assert ids == ["slow-bookie-123456", "slow-bookie-123456-2"]
    assert set(map(unnumbered, ids)) == {slow.id}
