"""`pcapflow analyze`."""

import click

from pcapflow.cli.common import files_argument, load
from pcapflow.cli.values import Duration


@click.command()
@files_argument
@click.option(
    "--firewall-timeout", type=Duration(), help="Report connections that stay silent for longer (20m, 1200s)."
)
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="JSON is for scripts.",
)
def analyze(files: tuple[str, ...], firewall_timeout: float | None, style: str) -> None:
    """Say what went wrong, which packets prove it, and what to change.

    Give a rotated set in any order, or captures taken at several hosts at once. `-` is standard input.

    \b
    Examples:
      pcapflow analyze broker.pcap
      pcapflow analyze bookie.pcap.gz --firewall-timeout 20m
    """
    from pcapflow.api import diagnose
    from pcapflow.report.as_json import render_json
    from pcapflow.report.as_text import render_text

    report = diagnose(load(files), firewall_timeout_s=firewall_timeout)
    click.echo({"text": render_text, "json": render_json}[style](report), nl=False)
