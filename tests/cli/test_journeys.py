import json

import pytest
from click.testing import CliRunner

from pcapflow.cli import main
from tests.support.consumers import CAPTURES
from tests.support.network import pcap
from tests.support.publishing import Cluster

FIREWALL = CAPTURES / "firewall-idle.pcap"


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_a_healthy_entry_shows_every_step():
    rows = json.loads(run("trace", CAPTURES / "healthy-mixed.pcap.zst", "3:100:-1:0", "--format", "json").stdout)
    assert {row["state"] for row in rows} == {"seen"}
    assert {row["step"] for row in rows} == {
        "SEND",
        "ADD_ENTRY",
        "ADD_ENTRY_RESPONSE",
        "SEND_RECEIPT",
        "MESSAGE",
        "ACK",
    }


def test_trace_tells_the_bookie_that_stored_from_those_that_never_answered():
    seen, never = run("trace", FIREWALL, "6:3").stdout.split("Never came")
    assert "ADD_ENTRY_RESPONSE  10.1.0.21:3181  6:3  stored" in seen
    assert "(10.2.0.22:3181), after packet 4153: the bookie's TCP never acknowledged it" in never


@pytest.mark.parametrize("place", ["6", "6:x", "6:99999", "9" * 19 + ":1"])
def test_a_bad_id_cannot_run(place):
    result = run("trace", FIREWALL, place)
    assert result.exit_code == 2
    assert place in result.stderr


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("firewall-idle.pcap", "No loss is shown, but the capture cannot vouch for 6 messages."),
        ("deduplicated-sends.pcap.zst", "Data may be lost: the broker discarded or refused 40 messages."),
        ("geo-duplicates.pcap.zst", "No loss is shown: 25 messages lacked a receipt"),
        ("healthy-mixed.pcap.zst", "No loss is shown: every SEND in the capture (2,232) got a receipt."),
    ],
)
def test_the_verdict_comes_first(name, line):
    assert run("sends", CAPTURES / name, "--unconfirmed").stdout.startswith(line)


def test_a_discard_counts_without_its_send(tmp_path):
    cluster = Cluster()
    cluster.confirm(0, -1, -1)
    (file := tmp_path / "late.pcap").write_bytes(cluster.network.file())
    assert "refused 1 entry whose SEND was not captured" in run("sends", file, "--unconfirmed").stdout


def test_json_stays_json_and_obeys_the_selection():
    result = run("sends", FIREWALL, "--unconfirmed", "--topic", "orders-1260", "--format", "json")
    assert [row["message_id"] for row in json.loads(result.stdout)] == ["6:3", "6:4", "6:5"]
    assert "3 messages" in result.stderr


def test_latency_counts_the_adds_that_bookies_counts():
    rows, bookies = (json.loads(run(name, FIREWALL, "--format", "json").stdout) for name in ("latency", "bookies"))
    adds = {r["bookie"]: r["count"] + r["unanswered"] for r in rows if r["measure"] == "bookie_add" and r["bookie"]}
    assert adds == {row["bookie"]: row["adds"] for row in bookies}
    assert "at_bookies (first add to ack quorum)" in run("latency", FIREWALL).stdout


def test_an_empty_capture_vouches_for_nothing(tmp_path):
    (file := tmp_path / "empty.pcap").write_bytes(pcap([]))
    assert run("sends", file, "--unconfirmed").stdout.startswith("Cannot tell")
    assert "No SENDs" in run("sends", file).stdout
    assert "publish: no SEND was seen" in run("latency", file).stdout
    assert run("trace", file, "1:1").exit_code == 2


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        (("trace", "6:3"), "ADD_ENTRY_RESPONSE for 6:3 (10.2.0.22:3181, bookie-2), after"),
        (("sends", "--unconfirmed"), "not confirmed by 10.2.0.22:3181 (bookie-2)"),
        (("follow", "--stream", 38), "bookie-2\n Packet UTC"),
        (("export", "--table", "latency", "--format", "jsonl"), '"bookie_name": "bookie-2"'),
        (("latency", "--host", "bookie-2"), "Not measured in the selection (host bookie-2)"),
    ],
)
def test_hosts_are_named(tmp_path, command, shown):
    (tmp_path / "hosts").write_text("10.2.0.22 bookie-2\n")
    assert shown in run(command[0], FIREWALL, *command[1:], "--hosts", tmp_path / "hosts").stdout


def test_a_topic_narrows_bookie_times_to_its_ledgers():
    rows = json.loads(run("latency", FIREWALL, "--topic", "orders-1260", "--format", "json").stdout)
    adds = next(row for row in rows if row["measure"] == "bookie_add")
    # Three entries reached both bookies; three more reached one, and neither the other nor its replacement.
    assert (adds["count"], adds["unanswered"]) == (9, 6)
