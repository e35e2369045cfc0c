"""A report as a postmortem in Markdown."""

from pcapflow.model.report import Report
from pcapflow.report.formats.markdown import document_as_markdown
from pcapflow.report.verdict.outline import outline


def render_markdown(report: Report) -> str:
    return document_as_markdown(outline(report))
