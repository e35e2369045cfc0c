"""`pcapflow analyze`."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import click

from pcapflow.cli.anonymity import anonymity_options, stand_ins
from pcapflow.cli.inputs import Inputs, reads_captures
from pcapflow.cli.output import replacing
from pcapflow.cli.provenance import provenance
from pcapflow.cli.reporting import chosen_style, knowledge_options, output_options, write_report
from pcapflow.model.finding import Severity
from pcapflow.model.report import Report, parse_zone

_STYLES = {".txt": "text", ".html": "html", ".json": "json", ".md": "markdown"}


@click.command()
@reads_captures
@knowledge_options
@click.option("--select", multiple=True, metavar="RULES", help="Run only these rules or families, separated by commas.")
@click.option("--ignore", multiple=True, metavar="RULES", help="Do not run these. It wins over --select.")
@click.option(
    "--fail-on",
    type=click.Choice([severity.value for severity in Severity], case_sensitive=False),
    help="Exit with 1 if a finding is at least this severe.",
)
@anonymity_options
@output_options(_STYLES, "Text by default. JSON is for scripts; Markdown and HTML are for a postmortem.")
def analyze(
    inputs: Inputs,
    firewall_timeout: float | None,
    zones: tuple[str, ...],
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    fail_on: str | None,
    anonymize: bool,
    mapping_file: Path | None,
    style: str | None,
    output: Path | None,
) -> None:
    """Say what went wrong, which packets prove it, and what to change.

    Give a rotated set in any order, or captures taken at several hosts at once. `-` is standard input.

    \b
    Examples:
      pcapflow analyze broker.pcap
      pcapflow analyze broker.pcap -o postmortem.md
      pcapflow analyze broker.pcap --anonymize -o for-vendor.html
      pcapflow analyze bookie.pcap.gz --firewall-timeout 20m
      pcapflow analyze broker.pcap --ignore consumers,idle-gap --fail-on critical
    """
    from pcapflow.api import diagnose
    from pcapflow.rules.catalog import rule_names

    # A mistyped option is reported before a long read, not after it.
    for zone in zones:
        parse_zone(zone)
    rule_names((*select, *ignore))
    style = chosen_style(_STYLES, style, output)
    timeout = [f"{firewall_timeout:f}".rstrip("0").rstrip(".") + "s"] if firewall_timeout else []
    options = {"--firewall-timeout": timeout, "--zone": zones, "--select": select, "--ignore": ignore}
    with replacing(output, inputs.paths) if output else nullcontext() as draft:
        with stand_ins(anonymize, mapping_file, inputs.paths, output) as mapping:
            capture = inputs.load(hashed=style != "text")
            report = diagnose(
                capture,
                firewall_timeout_s=firewall_timeout,
                zones=zones,
                select=select,
                ignore=ignore,
                mapping=mapping,
                traffic=style in ("html", "json"),
            )
            if style != "text":
                report = replace(report, provenance=provenance(capture, inputs, options, mapping))
        write_report(_render(report, style), style, draft)
    if fail_on and any(finding.severity.rank <= Severity(fail_on).rank for finding in report.findings):
        click.get_current_context().exit(1)


def _render(report: Report, style: str) -> str:
    from pcapflow.report.as_json import render_json
    from pcapflow.report.as_markdown import render_markdown
    from pcapflow.report.as_text import render_text

    if style == "html":
        # matplotlib takes most of a second to import.
        from pcapflow.report.as_html import render_html

        return render_html(report)
    return {"text": render_text, "json": render_json, "markdown": render_markdown}[style](report)
