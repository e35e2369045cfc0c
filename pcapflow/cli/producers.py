"""`pcapflow producers`."""

import click

from pcapflow.cli.common import files_argument, format_option, load_for_table, print_table


@click.command()
@files_argument
@format_option
def producers(files: tuple[str, ...], style: str) -> None:
    """List what each producer sent, and the receipts it got.

    One row a producer and topic partition, summed over reconnects. Resends count. A producer that connected before
    the capture began is shown as ADDRESS:PORT#ID.

    \b
    Example:
      pcapflow producers broker.pcap
    """
    print_table(
        load_for_table(files).producers,
        style,
        "No producers were seen in this capture.",
        for_scripts=["producer_name"],
        headings=["topic"],
    )
