"""`pcapflow connections`."""

import click

from pcapflow.cli.common import files_argument, format_option, load_for_table, print_table


@click.command()
@files_argument
@format_option
def connections(files: tuple[str, ...], style: str) -> None:
    """List the TCP connections.

    Stream numbers are Wireshark's. max_idle_s is the longest silence with nothing awaiting acknowledgement.

    \b
    Example:
      pcapflow connections broker.pcap --format csv
    """
    print_table(load_for_table(files).connections, style, "No TCP connections in this capture.")
