import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from pcapflow.cli import main

CAPTURES = Path(__file__).parents[2] / "captures"
BROKEN, FIXED = CAPTURES / "firewall-idle.pcap", CAPTURES / "firewall-idle-fixed.pcap.zst"
SMALL = CAPTURES / "prefetch-three-tasks.pcap.zst"


def run(*argv):
    return CliRunner().invoke(main, list(map(str, argv)))


def changes(*argv):
    return {change["rule"]: change for change in json.loads(run("diff", *argv, "--format", "json").stdout)["changes"]}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("diff") / "before.json"
    run("analyze", BROKEN, "-o", path)
    return path


def test_keep_alive_probes_end_the_idle_drops(saved):
    found = changes(BROKEN, FIXED)
    assert {change["status"] for change in found.values()} == {"gone"}
    assert found["idle-drop"]["notes"][0].startswith("Keep-alive probes now appear, every 15 minutes")
    assert changes(saved, FIXED) == found


def test_a_short_healthy_capture_proves_nothing(saved):
    found = changes(saved, CAPTURES / "healthy-mixed.pcap.zst")
    assert "gone" not in {change["status"] for change in found.values()}
    assert "too short" in found["idle-drop"]["notes"][0]


def test_a_side_may_be_a_folder_or_a_glob(tmp_path):
    shutil.copy(SMALL, tmp_path / "a.json")
    assert changes(tmp_path, tmp_path / "a*")["prefetch-hoarding"]["status"] == "remaining"
    assert "no file is found" in run("diff", tmp_path / "b*", SMALL).stderr


def test_it_writes_markdown_but_never_over_a_side(saved, tmp_path):
    run("diff", saved, saved, "-o", tmp_path / "out.md")
    assert "## Remaining\n\n**idle-drop (critical):** Something" in (tmp_path / "out.md").read_text()
    assert "is an input" in run("diff", saved, saved, "-o", saved).stderr
    assert "need a capture" in run("diff", saved, saved, "--firewall-timeout", "20m").stderr


def test_anonymized_reports_compare_only_under_one_mapping(tmp_path):
    one, two, loose = (tmp_path / f"{name}.json" for name in ("one", "two", "loose"))
    for capture, report in ((BROKEN, one), (FIXED, two)):
        run("analyze", capture, "--mapping", tmp_path / "names", "-o", report)
    run("analyze", SMALL, "--anonymize", "-o", loose)
    assert "Faults: 4 gone." in run("diff", one, two).stdout
    for sides in ((one, loose), (loose, loose), (one, SMALL)):
        assert "same stand-ins" in run("diff", *sides).stderr
