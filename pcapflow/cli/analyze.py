"""`pcapflow analyze`."""

import click

from pcapflow.cli.common import drop_output
from pcapflow.cli.inputs import Inputs, reads_captures
from pcapflow.cli.values import Duration
from pcapflow.model.finding import Severity
from pcapflow.model.report import parse_zone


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
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="JSON is for scripts.",
)
def analyze(
    inputs: Inputs,
    firewall_timeout: float | None,
    zones: tuple[str, ...],
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    fail_on: str | None,
    style: str,
) -> None:
    """Say what went wrong, which packets prove it, and what to change.

    Give a rotated set in any order, or captures taken at several hosts at once. `-` is standard input.

    \b
    Examples:
      pcapflow analyze broker.pcap
      pcapflow analyze bookie.pcap.gz --firewall-timeout 20m
      pcapflow analyze broker.pcap --ignore consumers,idle-gap --fail-on critical
    """
    from pcapflow.api import diagnose
    from pcapflow.report.as_json import render_json
    from pcapflow.report.as_text import render_text
    from pcapflow.rules.catalog import rule_names

    # A mistyped option is reported before a long read, not after it.
    for zone in zones:
        parse_zone(zone)
    rule_names((*select, *ignore))
    report = diagnose(inputs.load(), firewall_timeout_s=firewall_timeout, zones=zones, select=select, ignore=ignore)
    try:
        click.echo({"text": render_text, "json": render_json}[style](report), nl=False)
    except BrokenPipeError:
        drop_output()
    if fail_on and any(finding.severity.rank <= Severity(fail_on).rank for finding in report.findings):
        click.get_current_context().exit(1)
