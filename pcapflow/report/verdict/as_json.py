"""A report for scripts."""

import json
from dataclasses import asdict
from typing import Any

from pcapflow.model.finding import Finding
from pcapflow.model.report import SCHEMA_VERSION, Report


def render_json(report: Report) -> str:
    whole = {"schema_version": SCHEMA_VERSION, **asdict(report), "findings": list(map(_finding, report.findings))}
    return json.dumps(whole, indent=1) + "\n"


def _finding(finding: Finding) -> dict[str, Any]:
    advice = "\n".join(filter(None, asdict(finding.remedy).values()))
    return {"id": finding.id, "rule": finding.rule, **asdict(finding), "advice": advice}
