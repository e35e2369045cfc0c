"""`pcapflow analyze`."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import click

from pcapflow.cli.anonymity import anonymity_options, stand_ins
from pcapflow.cli.inputs import Inputs, reads_captures
from pcapflow.cli.output import replacing
from pcapflow.cli.provenance import provenance
from pcapflow.cli.reporting import chosen_style, knowledge_options, write_report
from pcapflow.cli.verdict import STYLES, checked_options, fail_if, render, rule_options, verdict_output


@click.command()
@reads_captures
@knowledge_options
@rule_options
@anonymity_options
@verdict_output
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

    options = checked_options(firewall_timeout, zones, select, ignore)
    style = chosen_style(STYLES, style, output)
    with replacing(output, inputs.paths) if output else nullcontext() as draft:
        with stand_ins(anonymize, mapping_file, inputs.paths, output) as mapping:
            capture = inputs.load(hashed=style != "text")
            # Not sooner: a large file is already being read while pandas is imported.
            from pcapflow.api import diagnose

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
        write_report(render(report, style), style, draft)
    fail_if(report, fail_on)
