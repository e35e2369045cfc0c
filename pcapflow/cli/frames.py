"""`pcapflow frames`."""

import sys

import click

from pcapflow.cli.common import format_option, warn
from pcapflow.cli.inputs import Inputs, reads_captures


@click.command()
@reads_captures
@format_option
def frames(inputs: Inputs, style: str) -> None:
    """List the Pulsar and BookKeeper frames, one a line.

    Each line has the packet that completed the frame, its time in UTC, the stream, the hosts, the command and what
    it says. Packet and stream numbers are Wireshark's. JSON is one object a line, with every field under `wire`.
    Tokens, payloads and properties are hidden, and keys are shown as hashes.

    \b
    Examples:
      pcapflow frames broker.pcap | less
      pcapflow frames broker.pcap --format json | jq 'select(.wait_ms > 1000)'
    """
    from pcapflow.pipeline.described import described_frames, shortfalls
    from pcapflow.report.frames import write_frames

    with inputs.pipelines() as pipelines:
        any_frames = write_frames(described_frames(pipelines), style, len(inputs.files) > 1, sys.stdout)
        sys.stdout.flush()
    warn(warning for pipeline in pipelines for warning in shortfalls(pipeline))
    if not any_frames:
        warn(["no Pulsar or BookKeeper frames were found; `pcapflow connections` lists what there is"])
