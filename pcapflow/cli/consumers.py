"""`pcapflow consumers`."""

import click

from pcapflow.cli.common import format_option, print_table
from pcapflow.cli.inputs import Inputs, reads_captures


@click.command()
@reads_captures
@format_option
def consumers(inputs: Inputs, style: str) -> None:
    """List what each consumer was sent, what it acknowledged, and why it got nothing.

    One row a consumer and topic partition, summed over reconnects. Redeliveries count. A consumer that subscribed
    before the capture began is shown as ADDRESS:PORT#ID.

    \b
    Example:
      pcapflow consumers broker.pcap
    """
    print_table(
        inputs.load_for_table().consumers,
        style,
        "No consumers were seen in this capture.",
        for_scripts=["consumer_name", "client_version", "ack_p99_ms"],
        headings=["topic", "subscription", "subscription_type"],
        worst="-unacked_messages,-messages",
    )
