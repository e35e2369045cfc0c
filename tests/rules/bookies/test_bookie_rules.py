from pathlib import Path

import pytest

import pcapflow
from tests.support.bookkeeper import add, added, read, read_reply
from tests.support.network import Network, causes, diagnose, not_checked, only

A, B, C = "10.1.0.21:3181", "10.2.0.22:3181", "10.2.0.23:3181"
ZONES = ["a=10.1.0.0/24", "b=10.2.0.0/24"]
NO_ENTRY, IO_ERROR, FENCED, READ_ONLY, TOO_MANY = 2, 101, 104, 105, 106
FENCE, RECOVER = 1, 5


class Broker(Network):
    def __init__(self):
        super().__init__()
        self.to = {bookie: self.connect("10.1.0.10", bookie) for bookie in (A, B, C)}

    def write(self, entry, *bookies, ledger=7, result=0):
        for bookie in bookies:
            self.to[bookie].exchange(add(ledger, entry), added(ledger, entry, result))

    def rounds(self, delays):
        """Four adds a second to A and B, with their delays."""
        for second, (first, last) in enumerate(delays):
            entries = range(4 * second, 4 * second + 4)
            for bookie in (A, B):
                self.to[bookie].client.send(*(add(7, entry) for entry in entries), acked=False)
            for bookie, wait in ((A, first), (B, last - first)):
                self.wait(wait)
                self.to[bookie].server.send(*(added(7, entry) for entry in entries), acked=False)
            self.wait(max(0, 1 - last))
        return self

    def judge(self, **options):
        return self.diagnose(select=["bookies"], **options)


QUICK, LAGGING = (0.002, 0.003), (0.002, 0.3)


def test_a_bookie_that_is_slow_for_a_while():
    finding = only(Broker().rounds([QUICK] * 40 + [LAGGING] * 20 + [QUICK] * 20).judge(), "slow-bookie")
    assert (finding.subjects, finding.metrics["slow_requests"]) == ((B,), 80)


@pytest.mark.parametrize(
    "delays",
    [[(0.3, 0.31)] * 30, [(0.001, 0.012)] * 30, [QUICK] * 15 + [(0.002, 20)] + [QUICK] * 15],
    ids=["all-slow", "small-difference", "one-pause"],
)
def test_what_is_not_a_slow_bookie(delays):
    assert Broker().rounds(delays).judge().findings == ()


def test_a_timeout_moves_the_ledger():
    broker = Broker()
    broker.write(0, A, B)
    broker.write(1, A)
    broker.to[B].client.send(add(7, 1))
    broker.wait(30)
    broker.write(1, C)
    finding = only(broker.judge(), "ensemble-change")
    assert (finding.severity, finding.subjects, finding.metrics["changes"]) == ("warning", (B,), 1)


@pytest.mark.parametrize("refuses_first", [False, True])
def test_a_graceful_stop_is_only_noted(refuses_first):
    broker = Broker()
    broker.write(0, A, B)
    if refuses_first:
        broker.write(1, B, result=READ_ONLY)
    broker.to[B].server.rst()
    broker.write(1, A, C)
    assert [(f.rule, f.severity) for f in broker.judge().findings] == [("ensemble-change", "info")]


def test_striping_is_no_change():
    broker = Broker()
    for entry, bookies in enumerate([(A, B), (B, C), (C, A)]):
        broker.write(entry, *bookies)
        broker.wait(40)
    assert broker.judge().findings == ()


@pytest.mark.parametrize(("result", "word"), [(READ_ONLY, "read-only"), (IO_ERROR, "storage errors")])
def test_errors_explain_the_change(result, word):
    broker = Broker()
    broker.write(0, A)
    broker.write(0, B, result=result)
    broker.write(0, C)
    report = broker.judge()
    assert causes(report) == ["bookie-errors"]
    assert word in only(report, "bookie-errors").title
    assert only(report, "ensemble-change").caused_by


@pytest.mark.parametrize(
    ("result", "times", "expected"), [(TOO_MANY, 1, []), (TOO_MANY, 6, ["bookie-errors"]), (FENCED, 6, [])]
)
def test_which_refusals_need_action(result, times, expected):
    broker = Broker()
    for entry in range(times):
        broker.write(entry, B, result=result)
    assert causes(broker.judge()) == expected


@pytest.mark.parametrize(("finishes", "expected"), [(False, ["bookie-errors"]), (True, [])])
def test_recovery_with_a_silent_bookie(finishes, expected):
    broker = Broker()
    broker.to[A].exchange(read(7, -1, FENCE), read_reply(7, -1))
    broker.to[B].client.send(read(7, -1, FENCE))
    if finishes:
        broker.to[A].exchange(read(7, 1, RECOVER), read_reply(7, 1, NO_ENTRY))
    broker.wait(40)
    broker.write(0, A, ledger=8)
    assert causes(broker.judge()) == expected


def test_a_read_waits_for_the_timeout():
    broker = Broker()
    broker.to[B].client.send(read(7, 3))
    broker.wait(30)
    broker.to[C].exchange(read(7, 3), read_reply(7, 3))
    finding = only(broker.judge(), "read-failover")
    assert (finding.severity, finding.subjects, round(finding.metrics["longest_wait_s"])) == ("warning", (B,), 30)


@pytest.mark.parametrize(("result", "expected"), [(0, []), (NO_ENTRY, ["info"])])
def test_a_second_read_that_delays_nobody(result, expected):
    broker = Broker()
    broker.to[B].exchange(read(7, 3), read_reply(7, 3, result))
    broker.to[C].exchange(read(7, 3), read_reply(7, 3))
    assert [finding.severity for finding in broker.judge().findings] == expected


def placed():
    broker = Broker()
    broker.write(0, B, C, ledger=1)  # The capture began after the first copy.
    for entry in (1, 2):
        broker.write(entry, A, B, C, ledger=1)
        broker.write(entry, A, B, ledger=2)
        broker.write(entry, B, C, ledger=3)
    return broker


def test_copies_in_one_zone():
    finding = only(placed().judge(zones=ZONES), "single-zone-replicas")
    assert (finding.metrics, finding.subjects) == ({"ledgers": 1, "entries": 2}, (B, C))


@pytest.mark.parametrize("zones", [[], ZONES[:1]])
def test_unknown_zones_are_not_one_zone(zones):
    report = placed().judge(zones=zones)
    assert report.findings == ()
    assert "--zone" in not_checked(report)["single-zone-replicas"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("full-disk-lost-session", {"bookie-errors": B, "metadata-session-lost": "10.1.0.10"}),
        ("stutter-paused-broker", {"slow-bookie": A, "metadata-session-lost": "10.1.0.10"}),
    ],
)
def test_recordings(name, expected):
    report = diagnose(pcapflow.load([Path(__file__).parents[3] / f"captures/{name}.pcap.zst"]), select=["bookies"])
    assert {f.rule: f.subjects[0] for f in report.findings if not f.caused_by} == expected
    assert "the session was lost" in only(report, "metadata-session-lost").title
