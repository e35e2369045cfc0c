"""`pcapflow producers`."""

import click

from pcapflow.cli.common import format_option, print_table
from pcapflow.cli.inputs import Inputs, reads_captures


@click.command()
@reads_captures
@format_option
def producers(inputs: Inputs, style: str) -> None:
    """List what each producer sent, and the receipts it got.

    One row a producer and topic partition, summed over reconnects. Resends count. A producer that connected before
    the capture began is shown as ADDRESS:PORT#ID.

    \b
    Example:
      pcapflow producers broker.pcap
    """
    print_table(
        inputs.load_for_table().producers,
        style,
        "No producers were seen in this capture.",
        for_scripts=["producer_name"],
        headings=["topic"],
        worst="-resends,-messages",
    )
