"""`pcapflow follow`."""

import sys

import click

from pcapflow.cli.common import files_argument, warn
from pcapflow.model.errors import InputError
from pcapflow.model.words import count


@click.command()
@files_argument
@click.option(
    "--stream", type=click.IntRange(min=0), required=True, help="The connection, as `connections` numbers it."
)
@click.option("--raw", type=click.Choice(["client", "server"]), required=True, help="The side whose bytes to write.")
def follow(files: tuple[str, ...], stream: int, raw: str) -> None:
    """Write the bytes that one side of a connection sent, reassembled.

    They hold tokens and payloads, so they go to a file or a pipe, and never to a terminal.

    \b
    Example:
      pcapflow follow broker.pcap --stream 0 --raw client > client.bin
    """
    from pcapflow.capture.files import capture_points
    from pcapflow.pipeline.blocks import Pipeline, Reading
    from pcapflow.pipeline.follow import sent_bytes

    if sys.stdout.isatty():
        raise InputError("--raw writes binary data and secrets. Send it to a file or a pipe, such as `| xxd`")
    with capture_points(files) as (first, *others):
        if others:
            raise InputError(
                f"{first[0].name} and {others[0][0].name} overlap in time; each has its own stream {stream}"
            )
        pipeline = Pipeline(first, Reading())
        sys.stdout.buffer.writelines(sent_bytes(pipeline, stream, raw == "client"))
    warn(f"{facts.name}: {warning}" for facts in pipeline.facts for warning in facts.warnings)
    connection = pipeline.tracker.connections[stream]
    if connection.copy_of is not None:
        warn([f"stream {stream} repeats stream {connection.copy_of} under other addresses; follow that one"])
    if missing := connection.missed_bytes + connection.cut_bytes:
        warn([f"the capture lacks {count(missing, 'byte')} of this connection; what it has is written without gaps"])
