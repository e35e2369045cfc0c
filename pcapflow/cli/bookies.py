"""`pcapflow bookies`."""

import click

from pcapflow.cli.common import format_option, print_table
from pcapflow.cli.inputs import Inputs, reads_captures


@click.command()
@reads_captures
@format_option
def bookies(inputs: Inputs, style: str) -> None:
    """List each bookie's adds, reads and latency.

    unanswered counts requests with no reply in the capture, and errors the replies other than EOK.

    \b
    Example:
      pcapflow bookies broker.pcap --format json
    """
    print_table(inputs.load_for_table().bookies, style, "No requests to bookies were seen in this capture.")
