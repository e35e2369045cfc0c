import re
import shutil
import sys

import pytest
from click.testing import CliRunner

import pcapflow
from benchmarks import table
from benchmarks.__main__ import main
from benchmarks.measure import FailedError, Measure, measure
from benchmarks.shapes import SHAPES


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_decodes_as_built_and_shows_only_its_own_fault(name, tmp_path):
    path = tmp_path / SHAPES[name].file_name
    packets, entries = SHAPES[name].build(path, 0.002 if name == "load" else 0.03)
    capture = pcapflow.load(path)
    assert capture.summary["packets"] == packets
    assert len(capture.sends) == entries.sent
    assert capture.unconfirmed.empty
    assert len(capture.points[0].deliveries) == entries.delivered
    causes = {finding.rule for finding in pcapflow.diagnose(capture).findings if not finding.caused_by}
    assert causes == ({"packet-loss"} if name == "loss" else set())


def test_a_build_is_the_same_every_time(tmp_path):
    for name in "ab":
        SHAPES["loss"].build(tmp_path / name, 0.01)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_cell_has_the_median_the_ratio_and_the_peak():
    runs = {"tshark": [Measure(6, 900)], "tcptrace": [], "analyze": [Measure(9, 1), Measure(2, 300), Measure(1, 2)]}
    assert table.row("load", 5 << 20, runs) == "| load | 5 MB | 6.00 s, 900 MB | - | 2.00 s (3.0x), 300 MB |"


def test_a_crash_is_not_a_time():
    with pytest.raises(FailedError, match="ZeroDivisionError"):
        measure([sys.executable, "-c", "1 / 0"])


@pytest.mark.skipif(not shutil.which("tcptrace"), reason="needs tcptrace")
def test_a_tool_that_cannot_read_a_shape_gets_a_dash(tmp_path):
    chosen = [str(tmp_path), "--shape", "idle", "--shape", "vxlan"]
    assert CliRunner().invoke(main, ["run", *chosen]).exit_code == 2
    CliRunner().invoke(main, ["build", *chosen, "--scale", "0.01"])
    result = CliRunner().invoke(main, ["run", *chosen, "--rounds", "1", "--tool", "tcptrace"])
    idle, vxlan = result.stdout.splitlines()[2:]
    assert re.fullmatch(r"\| idle \| 0 MB \| [\d.]+ s, [\d,]+ MB \|", idle)
    assert vxlan == "| vxlan | 1 MB | - |"


@pytest.mark.parametrize("name", ["load", "idle", "consumers"])
def test_a_longer_shape_has_more_packets_and_the_same_connections(name, tmp_path):
    captures = []
    for length in (1, 3):
        SHAPES[name].build(path := tmp_path / f"{length}.pcap", 0.01, length)
        captures.append(pcapflow.load(path).summary)
    assert captures[1]["packets"] == pytest.approx(3 * captures[0]["packets"], rel=0.1)
    assert captures[1]["connections"] == captures[0]["connections"]
