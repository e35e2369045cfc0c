"""`pcapflow subscriptions`."""

import click

from pcapflow.cli.common import format_option, print_table
from pcapflow.cli.inputs import Inputs, reads_captures


@click.command()
@reads_captures
@format_option
def subscriptions(inputs: Inputs, style: str) -> None:
    """Set the consumers of each subscription side by side.

    One row a consumer, summed over partitions and reconnects. Consumers that subscribed before the capture began are
    grouped by what they are sent.

    \b
    Example:
      pcapflow subscriptions broker.pcap
    """
    table = inputs.load_for_table().subscriptions
    hidden = ["consumer_name", "client_version", "ack_p99_ms"]
    # The number tells subscriptions apart only where they have no name.
    shown = (
        table.assign(group=table["group"].astype("Int64").where(table["subscription"].isna()))
        if style == "text"
        else table
    )
    headings = ["topic", "subscription", "subscription_type", "group"]
    print_table(
        shown, style, "No consumers were seen in this capture.", hidden, headings, worst="-unacked_messages,-messages"
    )
