import csv
import json
import subprocess
import sys
from collections import Counter

import pytest

import pcapflow
from tests.support import pulsar
from tests.support.cli import run
from tests.support.network import Network
from tests.support.recordings import CAPTURES, FIREWALL


@pytest.fixture
def frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def frames(*files, style="text"):
        for number, data in enumerate(files):
            (tmp_path / f"{number}.pcap").write_bytes(data)
        return run("frames", *(f"{n}.pcap" for n in range(len(files))), "--format", style)

    return frames


def test_the_lines_of_a_real_incident(frames):
    assert set(frames(FIREWALL.read_bytes()).stdout.splitlines()) >= {
        "3778 13:17:15.463 36 10.1.0.10  > 10.2.0.22  ADD_ENTRY 5:3, after 1,140 s idle",
        "3788 13:17:15.468 36 10.2.0.22  > 10.1.0.10  ADD_ENTRY_RESPONSE 5:3 EOK, 5.7 ms after 3778",
        "4153 13:19:15.461 38 10.1.0.10  > 10.2.0.22  ADD_ENTRY 6:3, after 1,260 s idle",
    }


def test_the_lines_agree_with_the_tables(frames):
    path = CAPTURES / "mixed-key-batches-zstd.pcap.zst"
    output, capture = frames(path.read_bytes(), style="json").stdout, pcapflow.load(path)
    rows = [json.loads(line) for line in output.splitlines()]
    counts = capture.summary["frames"]
    assert Counter(row["command"] for row in rows) == counts["pulsar"] | counts["bookkeeper"]
    permits = {(r["consumer_name"], r["topic"]): r["available_permits"] for r in rows if "available_permits" in r}
    assert permits == {(c.consumer_name, c.topic): c.available_permits for c in capture.consumers.itertuples()}
    assert "canary" not in output


def hostile():
    network = Network()
    connection = pulsar.connect(network, "10.1.0.100")
    pulsar.subscribe(connection, "=cmd()\x1b[2J\n\u202e")
    connection.exchange(
        pulsar.command("LOOKUP", topic="t", request_id=2**63 - 1),
        pulsar.command("ERROR", request_id=2**64 - 1, error=3, message="bad token:canary"),
    )
    return network


@pytest.mark.parametrize("style", ["text", "json", "csv"])
def test_wire_text_stays_text_and_secrets_stay_hidden(frames, style):
    lines = frames(hostile().file(), style=style).stdout.splitlines()
    assert len(lines) == 7 + (style == "csv")
    assert all(line.isprintable() and "canary" not in line for line in lines)


def test_csv_holds_no_formula(frames):
    rows = list(csv.DictReader(frames(hostile().file(), style="csv").stdout.splitlines()))
    assert rows[2]["consumer_name"].startswith("'=cmd()")


def test_ids_stay_exact(frames):
    lines = frames(hostile().file(), style="json").stdout.splitlines()
    assert [json.loads(line)["request_id"] for line in lines[-2:]] == [2**63 - 1, -1]


def test_capture_points_are_merged_by_time_and_named(frames):
    network = Network()
    one, other = (network.connect(host, "10.1.0.10:6650") for host in ("10.1.0.100", "10.1.0.101"))
    for connection in (one, other, one):
        connection.client.send(pulsar.PING)
    output = frames(network.file("10.1.0.100"), network.file("10.1.0.101")).stdout
    assert [line.split()[:2] for line in output.splitlines()] == [["0.pcap", "4"], ["1.pcap", "4"], ["0.pcap", "6"]]


def test_what_is_missing_is_said_on_standard_error(frames):
    network = hostile()
    network.connect("10.1.0.100", "10.1.0.10:6651").client.send(b"\x17\x03\x03\x02\x00")
    result = frames(network.file(snap=90)[:-5])
    assert result.exit_code == 0
    assert all(words in result.stderr for words in ("cut short", "snap length", "TLS hides"))


def test_a_file_that_is_no_capture_prints_no_header(frames):
    result = frames(b"not a capture at all, but text", style="csv")
    assert (result.exit_code, result.stdout) == (2, "")


def test_a_closed_pipe_ends_the_run_quietly_and_pandas_is_not_loaded():
    argv = [sys.executable, "-X", "importtime", "-m", "pcapflow", "frames", CAPTURES / "healthy-mixed.pcap.zst"]
    script = ["bash", "-c", 'set -o pipefail; "$@" | head -1', "-", *argv]
    done = subprocess.run(script, capture_output=True, text=True, check=True)
    assert done.stdout.count("\n") == 1
    assert all(line.startswith("import time:") and "pandas" not in line for line in done.stderr.splitlines())
