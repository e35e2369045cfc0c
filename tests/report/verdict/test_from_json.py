from dataclasses import replace

import pytest

from pcapflow.model.errors import InputError
from pcapflow.report.verdict.as_json import render_json
from pcapflow.report.verdict.from_json import is_json, read_report
from pcapflow.verdict.traffic import busiest_traffic
from tests.support.recordings import loaded, path_of, recorded


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("firewall-idle", "utf-8"), ("batch-hoarding", "utf-16"), ("ack-timeout", "utf-8-sig")],
)
def test_a_report_comes_back_as_it_was(tmp_path, name, encoding):
    report, path = replace(recorded(name), traffic=busiest_traffic(loaded(name).points)), tmp_path / "saved"
    path.write_text(render_json(report), encoding)
    assert (is_json(path), is_json(path_of(name))) == (True, False)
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
