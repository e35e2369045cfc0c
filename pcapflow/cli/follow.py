"""`pcapflow follow`."""

import sys

import click

from pcapflow.cli.common import warn
from pcapflow.cli.inputs import Inputs, reads_captures
from pcapflow.model.errors import InputError
from pcapflow.model.words import count


@click.command()
@reads_captures
@click.option(
    "--stream", type=click.IntRange(min=0), required=True, help="The connection, as `connections` numbers it."
)
@click.option("--raw", type=click.Choice(["client", "server"]), required=True, help="The side whose bytes to write.")
def follow(inputs: Inputs, stream: int, raw: str) -> None:
    """Write the bytes that one side of a connection sent, reassembled.

    They hold tokens and payloads, so they go to a file or a pipe, and never to a terminal.

    \b
    Example:
      pcapflow follow broker.pcap --stream 0 --raw client > client.bin
    """
    from pcapflow.pipeline.follow import sent_bytes

    if sys.stdout.isatty():
        raise InputError("--raw writes binary data and secrets. Send it to a file or a pipe, such as `| xxd`")
    with inputs.pipelines() as (pipeline, *others):
        if others:
            raise InputError(
                f"{pipeline.files[0].name} and {others[0].files[0].name} overlap in time; each has its own stream {stream}"
            )
        sys.stdout.buffer.writelines(sent_bytes(pipeline, stream, raw == "client"))
    warn(f"{facts.name}: {warning}" for facts in pipeline.facts for warning in facts.warnings)
    connection = pipeline.tracker.connections[stream]
    if connection.copy_of is not None:
        warn([f"stream {stream} repeats stream {connection.copy_of} under other addresses; follow that one"])
    if missing := connection.missed_bytes + connection.cut_bytes:
        warn([f"the capture lacks {count(missing, 'byte')} of this connection; what it has is written without gaps"])
