"""`pcapflow trace`."""

import re

import click

from pcapflow.cli.inputs import Inputs, reads_captures_without
from pcapflow.cli.printer import Printer, prints_table
from pcapflow.model.folding import Folding

# Pulsar prints a partition and a batch index after the two numbers that name the entry.
_ID = re.compile(r"\(?(\d{1,19})[:,](\d{1,19})(?:[:,]-?\d+){0,2}\)?", re.ASCII)


def _entry_id(_ctx: click.Context, _param: click.Parameter, text: str) -> tuple[int, int]:
    if not (match := _ID.fullmatch(text.strip())) or max(map(int, match.groups())) >= 2**63:
        raise click.BadParameter(
            f"{text!r} is no entry's id. It comes after the files, and looks like 6:3 or 6:3:-1:0."
        )
    return int(match[1]), int(match[2])


@click.command()
@reads_captures_without("since", "until", "topic", "host")
@click.argument("place", metavar="LEDGER:ENTRY", callback=_entry_id)
@prints_table
def trace(inputs: Inputs, place: tuple[int, int], printer: Printer) -> None:
    """Follow one entry from its SEND to its acks.

    Shows each add to a bookie, the receipt, reads, deliveries and redeliveries, and then the steps that never came.
    Pulsar's own form of an id, LEDGER:ENTRY:PARTITION[:BATCH], works too.

    \b
    Example:
      pcapflow trace broker.pcap 6:3
    """
    from pcapflow.report.tables.trace import trace_text

    capture = inputs.load_for_table(Folding(followed=place))
    printer.print(capture.trace(*place), capture, layout=trace_text)
