"""`pcapflow connections`."""

import click

from pcapflow.cli.common import format_option, print_table
from pcapflow.cli.inputs import Inputs, reads_captures


@click.command()
@reads_captures
@format_option
def connections(inputs: Inputs, style: str) -> None:
    """List the TCP connections.

    Stream numbers are Wireshark's. max_idle_s is the longest silence with nothing awaiting acknowledgement.

    \b
    Example:
      pcapflow connections broker.pcap --format csv
    """
    print_table(
        inputs.load_for_table().connections,
        style,
        "No TCP connections in this capture.",
        worst="-retransmissions,-bytes",
    )
