"""`pcapflow latency`."""

import click

from pcapflow.cli.common import format_option, print_table
from pcapflow.cli.inputs import Inputs, reads_captures


@click.command()
@reads_captures
@format_option
def latency(inputs: Inputs, style: str) -> None:
    """Give percentiles for publishes, bookie adds and reads, deliveries and acks.

    A capture on the broker also splits a publish into time in the broker and time at the bookies.

    \b
    Example:
      pcapflow latency broker.pcap
    """
    from pcapflow.analysis.latency import unmeasured
    from pcapflow.model.text import printable
    from pcapflow.report.tables.latency import latency_text

    capture = inputs.load_for_table()
    print_table(capture.latency, style, "Nothing in this capture can be timed.", layout=latency_text)
    for t in capture.points:
        notes = [f"  {measures}: {why}" for measures, why in unmeasured(t)]
        heading = "Not measured" + f" in {printable(t.name)}" * (len(capture.points) > 1)
        heading += printable(f" in the selection ({t.selection})") if t.selection else ""
        if notes:
            click.echo("\n".join(["", click.style(heading, bold=True), *notes]), err=style != "text")
