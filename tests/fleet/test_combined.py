from dataclasses import replace
from functools import cache
from pathlib import Path

import pcapflow
from pcapflow.fleet.combined import combined
from pcapflow.model.finding import Confidence, Evidence, Finding, NotChecked, Remedy, Scope, Severity
from pcapflow.model.report import PointSummary, Report
from tests.support.fleet import BOOKIE, silences
from tests.support.network import causes, only

CAPTURES = Path(__file__).parents[2] / "captures"


@cache
def broker(number, *story, **options):
    return silences(f"10.1.0.{number}", *story, **options).diagnose(select=["idle-drop"])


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
    reports = {"a": broker(1, 300, 900), "b": broker(2, 600, 1200), "c": broker(3, 400, 1200)}
    drop = only(combined(reports), "idle-drop")
    assert drop.title.startswith("Something between 3 brokers and bookie 10.2.0.22 drops connections after 10 to 15 ")
    assert [drop.metrics[name] for name in ("survived_idle_s", "killed_idle_s", "connections")] == [600, 900, 3]
    assert [(row[0], *row[3:]) for row in drop.table.rows][:2] == [("a", "300 s", "900 s"), ("b", "600 s", "1,200 s")]
    assert "3 hosts. In all: 3 connections." in drop.harm and "contradict" not in drop.doubt
    assert combined(dict(reversed(reports.items()))) == combined(reports)


def test_a_healthy_host_narrows_it_only_on_the_way_to_the_same_peer_and_below_the_first_death():
    reports = {"a": broker(1, 300, 900), "calm": broker(2, 700), "inside": broker(3, 1200)}
    drop = only(combined(reports | {"elsewhere": broker(4, 800, bookie="10.9.0.1:3181")}), "idle-drop")
    assert (drop.metrics["survived_idle_s"], drop.metrics["killed_idle_s"]) == (700, 900)
    assert "comes from calm" in drop.doubt and "At inside, connections to the same servers survived" in drop.doubt
    assert [row[0] for row in drop.table.rows] == ["a", "calm", "inside"]
    assert drop.remedy == only(reports["a"], "idle-drop").remedy


def test_brackets_that_contradict_each_other_are_not_passed_off_as_one():
    drop = only(combined({"a": broker(1, 300, 900), "b": broker(2, 1200, 1500)}), "idle-drop")
    assert "differ by host" in drop.title
    assert "died after 900 s at a, but one survived 1,200 s at b" in drop.doubt
    assert drop.metrics["survived_idle_s"] == 300


def test_paths_with_no_end_in_common_stay_apart():
    reports = {"a": broker(1, 300, 900), "b": broker(2, 300, 900, bookie="10.9.0.1:3181")}
    assert ("10.1.0.1", BOOKIE) in [one.subjects for one in combined(reports).findings]
    assert causes(combined(reports)) == ["idle-drop", "idle-drop"]


def test_a_recorded_stall_seen_from_both_ends_counts_once():
    ends = {end: pcapflow.diagnose(CAPTURES / f"pause-then-outage-{end}.pcap.zst") for end in ("app100", "broker1")}
    report = combined(ends)
    assert causes(report) == ["peer-unreachable", "server-stalled"]
    stall = only(report, "server-stalled")
    assert stall.metrics["requests"] == 20 and "count once" in stall.harm
    assert [effect.metrics["messages"] for effect in report.consequences(stall)] == [41]


def test_a_recorded_loss_seen_on_both_sides_of_a_nat_counts_once_and_an_mtu_fault_stays_apart():
    paths = {end: CAPTURES / f"bad-paths-{end}.pcap.zst" for end in ("app100", "app101", "broker1")}
    report = combined({end: pcapflow.diagnose(path, select=["packet-loss"]) for end, path in paths.items()})
    assert [one.metrics.get("segments") for one in report.findings] == [None, 29]
    assert "at least 29 segments" in report.findings[1].title


def test_counts_add_up_and_other_figures_do_not():
    one = finding("slow-bookie", "k:1", "a:1>k:1", slow_requests=5, longest_wait_s=2)
    (slow,) = together(one, finding("slow-bookie", "k:1", "b:1>k:1", slow_requests=7, longest_wait_s=3))
    assert slow.metrics == {"slow_requests": 12, "longest_wait_s": 3}
    assert slow.title == "Seen at 2 hosts, 12 slow requests in all; at h0: It broke."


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
