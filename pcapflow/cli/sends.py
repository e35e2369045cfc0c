"""`pcapflow sends`."""

import functools

import click

from pcapflow.cli.common import format_option, print_table
from pcapflow.cli.inputs import Inputs, reads_captures


@click.command()
@reads_captures
@click.option("--unconfirmed", is_flag=True, help="Only those that no receipt confirmed, and what became of each.")
@format_option
def sends(inputs: Inputs, unconfirmed: bool, style: str) -> None:
    """List each SEND and its answer, or ask whether data was lost.

    With --unconfirmed a verdict comes first; beside JSON or CSV it goes to standard error.

    \b
    Example:
      pcapflow sends broker.pcap --unconfirmed
    """
    from pcapflow.analysis.sends import chosen, stray_discards
    from pcapflow.report.tables.sends import loss_verdict, sends_text, unconfirmed_text
    from pcapflow.verdict.overview import undercounts

    capture = inputs.load_for_table()
    several_files = len(inputs.files) > 1
    if not unconfirmed:
        layout = functools.partial(sends_text, several_files=several_files)
        print_table(capture.sends, style, "No SENDs were seen in this capture.", layout=layout)
        return
    table = capture.unconfirmed
    seen = max(int(chosen(t).sum()) for t in capture.points)
    partial = any(any(undercounts(t)) for t in capture.points)
    strays = max(map(stray_discards, capture.points))
    click.echo(loss_verdict(table, seen, strays, partial), err=style != "text")
    if len(table) or style != "text":
        names = {host: own[0] for host, own in inputs.wanted.host_names.items()}
        layout = functools.partial(unconfirmed_text, several_files=several_files, names=names)
        print_table(table, style, "", layout=layout)
