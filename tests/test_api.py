import json
from pathlib import Path

import pytest

import pcapflow
from tests.support.capture_files import conversation
from tests.support.cli import printed_json
from tests.support.network import load, pcap
from tests.support.recordings import FIREWALL, loaded


def printed(command, *options):
    return printed_json(command, FIREWALL, *options)


@pytest.fixture(scope="module")
def capture():
    return loaded("firewall-idle")


def test_the_summary_is_the_commands(capture):
    assert capture.summary == printed("summary")


@pytest.mark.parametrize("name", ["connections", "consumers", "producers", "bookies"])
def test_the_tables_are_the_commands(capture, name):
    assert json.loads(getattr(capture, name).to_json(orient="records")) == printed(name)


def test_the_findings_are_the_commands(capture):
    theirs = [
        finding["id"]
        for finding in printed("analyze", "--firewall-timeout", "20m", "--select", "idle-drop,idle-gap")["findings"]
    ]
    assert theirs
    for source in (capture, FIREWALL):
        assert [
            finding.id
            for finding in pcapflow.diagnose(source, firewall_timeout_s=1200, select="idle-drop,idle-gap").findings
        ] == theirs


def test_tables_of_several_points_name_their_capture():
    table = load(pcap(conversation()), pcap(conversation())).connections
    assert [Path(name).name for name in table["capture"]] == ["0.pcap", "1.pcap"]


@pytest.mark.parametrize(("paths", "message"), [([], "no capture file"), ("absent.pcap", "absent.pcap: No such file")])
def test_bad_input_raises_input_error(paths, message):
    with pytest.raises(pcapflow.InputError, match=message):
        pcapflow.load(paths)
