"""`pcapflow connections`."""

import click

from pcapflow.cli.inputs import Inputs, reads_captures
from pcapflow.cli.printer import Printer, prints_table


@click.command()
@reads_captures
@prints_table
def connections(inputs: Inputs, printer: Printer) -> None:
    """List the TCP connections.

    Stream numbers are Wireshark's. max_idle_s is the longest silence with nothing awaiting acknowledgement.

    \b
    Example:
      pcapflow connections broker.pcap --format csv
    """
    capture = inputs.load_for_table()
    printer.print(capture.connections, capture, "No TCP connections in this capture.", worst="-retransmissions,-bytes")
