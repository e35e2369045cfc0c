import json

import pytest

from tests.support.cli import run
from tests.support.recordings import CAPTURES, FIREWALL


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
