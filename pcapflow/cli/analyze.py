"""`pcapflow analyze`."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import click

from pcapflow.cli.common import drop_output
from pcapflow.cli.inputs import Inputs, reads_captures
from pcapflow.cli.output import replacing
from pcapflow.cli.provenance import provenance
from pcapflow.cli.values import Duration
from pcapflow.model.errors import InputError
from pcapflow.model.finding import Severity
from pcapflow.model.report import Report, parse_zone

_STYLES = {".txt": "text", ".json": "json", ".md": "markdown"}


@click.command()
@reads_captures
@click.option(
    "--firewall-timeout", type=Duration(), help="Report connections that stay silent for longer (20m, 1200s)."
)
@click.option(
    "--zone", "zones", multiple=True, metavar="NAME=CIDR", help="Where bookies are. Repeat it for each network."
)
@click.option("--select", multiple=True, metavar="RULES", help="Run only these rules or families, separated by commas.")
@click.option("--ignore", multiple=True, metavar="RULES", help="Do not run these. It wins over --select.")
@click.option(
    "--fail-on",
    type=click.Choice([severity.value for severity in Severity], case_sensitive=False),
    help="Exit with 1 if a finding is at least this severe.",
)
@click.option(
    "--format",
    "style",
    type=click.Choice(list(_STYLES.values())),
    help="Text by default. JSON is for scripts; Markdown and HTML are for a postmortem.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help=f"Write to this file, whose suffix picks the format: {', '.join(_STYLES)}.",
)
def analyze(
    inputs: Inputs,
    firewall_timeout: float | None,
    zones: tuple[str, ...],
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    fail_on: str | None,
    style: str | None,
    output: Path | None,
) -> None:
    """Say what went wrong, which packets prove it, and what to change.

    Give a rotated set in any order, or captures taken at several hosts at once. `-` is standard input.

    \b
    Examples:
      pcapflow analyze broker.pcap
      pcapflow analyze broker.pcap -o postmortem.md
      pcapflow analyze bookie.pcap.gz --firewall-timeout 20m
      pcapflow analyze broker.pcap --ignore consumers,idle-gap --fail-on critical
    """
    from pcapflow.api import diagnose
    from pcapflow.rules.catalog import rule_names

    # A mistyped option is reported before a long read, not after it.
    for zone in zones:
        parse_zone(zone)
    rule_names((*select, *ignore))
    style = _style(style, output)
    timeout = [f"{firewall_timeout:f}".rstrip("0").rstrip(".") + "s"] if firewall_timeout else []
    options = {"--firewall-timeout": timeout, "--zone": zones, "--select": select, "--ignore": ignore}
    with replacing(output, inputs.paths) if output else nullcontext() as draft:
        capture = inputs.load(hashed=style != "text")
        report = diagnose(capture, firewall_timeout_s=firewall_timeout, zones=zones, select=select, ignore=ignore)
        if style != "text":
            report = replace(report, provenance=provenance(capture, inputs, options))
        _write(_render(report, style), style, draft)
    if fail_on and any(finding.severity.rank <= Severity(fail_on).rank for finding in report.findings):
        click.get_current_context().exit(1)


def _style(asked: str | None, output: Path | None) -> str:
    if output is None:
        return asked or "text"
    named = _STYLES.get(output.suffix.lower())
    if named is None:
        raise InputError(f"{output}: the suffix picks the format, and must be one of {', '.join(_STYLES)}")
    if asked not in (None, named):
        raise InputError(f"{output} is a name for {named}, but --format asks for {asked}; drop one or the other")
    return named


def _render(report: Report, style: str) -> str:
    from pcapflow.report.as_json import render_json
    from pcapflow.report.as_markdown import render_markdown
    from pcapflow.report.as_text import render_text

    return {"text": render_text, "json": render_json, "markdown": render_markdown}[style](report)


def _write(text: str, style: str, draft: Path | None) -> None:
    """Only a terminal's text follows the locale: a document is the same bytes everywhere."""
    if draft:
        draft.write_bytes(click.unstyle(text).encode())
        return
    try:
        click.echo(text if style == "text" else text.encode(), nl=False)
    except BrokenPipeError:
        drop_output()
