"""`pcapflow connections`."""

import click

from pcapflow.cli.inputs import Inputs, reads_captures
from pcapflow.cli.printer import Printer, prints_table
from pcapflow.model.folding import FOR_VERDICTS


@click.command()
@reads_captures
@prints_table
def connections(inputs: Inputs, printer: Printer) -> None:
    """List the TCP connections.

    Stream numbers are Wireshark's. max_idle_s is the longest silence with nothing awaiting acknowledgement.
    real_client is the one that a load balancer names in a PROXY header.

    \b
    Example:
      pcapflow connections broker.pcap --format csv
    """
    capture = inputs.load_for_table(FOR_VERDICTS)
    table = capture.connections
    unused = ["real_client"] if table["real_client"].isna().all() else []
    printer.print(
        table, capture, "No TCP connections in this capture.", for_scripts=unused, worst="-retransmissions,-bytes"
    )
