"""What `analyze` and `fleet` share: the choice of rules, the formats and the exit status."""

from collections.abc import Iterable

import click

from pcapflow.cli.common import Command
from pcapflow.cli.reporting import output_options
from pcapflow.model.finding import Severity
from pcapflow.model.report import Report, parse_zone

STYLES = {".txt": "text", ".html": "html", ".json": "json", ".md": "markdown"}

verdict_output = output_options(STYLES, "Text by default. JSON is for scripts; Markdown and HTML are for a postmortem.")


def rule_options(command: Command) -> Command:
    select = click.option(
        "--select", multiple=True, metavar="RULES", help="Run only these rules or families, separated by commas."
    )
    ignore = click.option("--ignore", multiple=True, metavar="RULES", help="Do not run these. It wins over --select.")
    fail_on = click.option(
        "--fail-on",
        type=click.Choice([severity.value for severity in Severity], case_sensitive=False),
        help="Exit with 1 if a finding is at least this severe.",
    )
    return select(ignore(fail_on(command)))


def checked_options(
    firewall_timeout: float | None, zones: tuple[str, ...], select: tuple[str, ...], ignore: tuple[str, ...]
) -> dict[str, Iterable[str]]:
    """As they would be typed again. A mistyped one is reported before a long read, not after it."""
    from pcapflow.rules.catalog import rule_names

    for zone in zones:
        parse_zone(zone)
    rule_names((*select, *ignore))
    timeout = [f"{firewall_timeout:f}".rstrip("0").rstrip(".") + "s"] if firewall_timeout else []
    return {"--firewall-timeout": timeout, "--zone": zones, "--select": select, "--ignore": ignore}


def fail_if(report: Report, fail_on: str | None) -> None:
    if fail_on and any(finding.severity.rank <= Severity(fail_on).rank for finding in report.findings):
        click.get_current_context().exit(1)


def render(report: Report, style: str) -> str:
    from pcapflow.report.verdict.as_json import render_json
    from pcapflow.report.verdict.as_markdown import render_markdown
    from pcapflow.report.verdict.as_text import render_text

    if style == "html":
        # matplotlib takes most of a second to import.
        from pcapflow.report.verdict.as_html import render_html

        return render_html(report)
    return {"text": render_text, "json": render_json, "markdown": render_markdown}[style](report)
