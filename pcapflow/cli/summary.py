"""`pcapflow summary`."""

import json
import sys

import click

from pcapflow.cli.common import style_option
from pcapflow.cli.inputs import Inputs, reads_captures
from pcapflow.model.text import printable
from pcapflow.model.words import count, duration, period


@click.command()
@reads_captures
@style_option
def summary(inputs: Inputs, style: str) -> None:
    """Count the packets, connections and frames.

    \b
    Example:
      ssh broker1 cat /tmp/broker.pcap.gz | pcapflow summary -
    """
    from pcapflow.report.formats.grid import grid
    from pcapflow.report.formats.spreadsheet import write_csv

    facts = inputs.load_for_table().summary
    frames = [(protocol, name, n) for protocol, counts in facts["frames"].items() for name, n in counts.items()]
    if style == "json":
        click.echo(json.dumps(facts, indent=1))
    elif style == "csv":
        totals = [(name, value) for name, value in facts.items() if name not in ("files", "frames")]
        write_csv(("name", "value"), totals + [(f"{protocol}.{name}", n) for protocol, name, n in frames], sys.stdout)
    else:
        points = f", summed over {facts['capture_points']} capture points" if facts["capture_points"] > 1 else ""
        connections = count(facts["connections"], "connection") + points
        if "selection" in facts:
            packets = "" if facts["packets"] is None else f"{count(facts['packets'], 'packet')} in "
            click.echo(printable(f"Narrowed to {facts['selection']}: {packets}{connections}"))
            click.echo("The whole capture: " * (facts["first_time_ns"] is not None), nl=False)
        else:
            click.echo(f"{count(facts['packets'], 'packet')}, {facts['tcp_packets']:,} of them TCP, in {connections}")
        if (first := facts["first_time_ns"]) is not None:
            click.echo(f"{period(first, facts['last_time_ns'])} ({duration((facts['last_time_ns'] - first) / 1e9)})")
        rows = [(protocol, name, f"{n:,}") for protocol, name, n in sorted(frames, key=lambda row: (row[0], -row[2]))]
        lines = grid(("protocol", "command", "frames"), rows) if rows else ["No Pulsar or BookKeeper frames."]
        click.echo("\n".join(["", *lines]))
