import json

import pytest

from tests.support.cli import run
from tests.support.publishing import Cluster
from tests.support.recordings import CAPTURES, FIREWALL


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
