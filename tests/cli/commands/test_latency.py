import json

from tests.support.cli import run
from tests.support.recordings import FIREWALL


def test_latency_counts_the_adds_that_bookies_counts():
    rows, bookies = (json.loads(run(name, FIREWALL, "--format", "json").stdout) for name in ("latency", "bookies"))
    adds = {r["bookie"]: r["count"] + r["unanswered"] for r in rows if r["measure"] == "bookie_add" and r["bookie"]}
    assert adds == {row["bookie"]: row["adds"] for row in bookies}
    assert "at_bookies (first add to ack quorum)" in run("latency", FIREWALL).stdout


def test_a_topic_narrows_bookie_times_to_its_ledgers():
    rows = json.loads(run("latency", FIREWALL, "--topic", "orders-1260", "--format", "json").stdout)
    adds = next(row for row in rows if row["measure"] == "bookie_add")
    # Three entries reached both bookies; three more reached one, and neither the other nor its replacement.
    assert (adds["count"], adds["unanswered"]) == (9, 6)
