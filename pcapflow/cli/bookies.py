"""`pcapflow bookies`."""

import click

from pcapflow.cli.common import files_argument, format_option, load_for_table, print_table


@click.command()
@files_argument
@format_option
def bookies(files: tuple[str, ...], style: str) -> None:
    """List each bookie's adds, reads and latency.

    unanswered counts requests with no reply in the capture, and errors the replies other than EOK.

    \b
    Example:
      pcapflow bookies broker.pcap --format json
    """
    print_table(load_for_table(files).bookies, style, "No requests to bookies were seen in this capture.")
