from pathlib import Path

import pytest

import pcapflow
from pcapflow.model.errors import InputError
from pcapflow.report.verdict.as_json import render_json
from pcapflow.report.verdict.from_json import is_json, read_report

CAPTURES = Path(__file__).parents[2] / "captures"


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("firewall-idle.pcap", "utf-8"), ("batch-hoarding.pcap.zst", "utf-16"), ("ack-timeout.pcap.zst", "utf-8-sig")],
)
def test_a_report_comes_back_as_it_was(tmp_path, name, encoding):
    report, path = pcapflow.diagnose(CAPTURES / name, traffic=True), tmp_path / "saved"
    path.write_text(render_json(report), encoding)
    assert (is_json(path), is_json(CAPTURES / name)) == (True, False)
    assert read_report(path) == report


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[1]", "no schema_version"),
        ('{"schema_version": 1, "find', "cut short"),
        ('{"schema_version": 1, "changes": []}', "missing required field `findings`"),
        ('{"schema_version": 99}', "upgrade pcapflow"),
    ],
)
def test_other_json_is_refused(tmp_path, text, complaint):
    (tmp_path / "saved").write_text(text)
    with pytest.raises(InputError, match=complaint):
        read_report(tmp_path / "saved")
