"""`pcapflow frames`."""

import sys
from contextlib import nullcontext

import click

from pcapflow.cli.common import files_argument, format_option, progress, warn


@click.command()
@files_argument
@format_option
def frames(files: tuple[str, ...], style: str) -> None:
    """List the Pulsar and BookKeeper frames, one a line.

    Each line has the packet that completed the frame, its time in UTC, the stream, the hosts, the command and what
    it says. Packet and stream numbers are Wireshark's. JSON is one object a line, with every field under `wire`.
    Tokens, payloads and properties are hidden, and keys are shown as hashes.

    \b
    Examples:
      pcapflow frames broker.pcap | less
      pcapflow frames broker.pcap --format json | jq 'select(.wait_ms > 1000)'
    """
    from pcapflow.capture.files import capture_points
    from pcapflow.pipeline.blocks import Pipeline, Reading
    from pcapflow.pipeline.described import described_frames, shortfalls
    from pcapflow.report.frames import write_frames

    # On a terminal the lines are their own progress, and a bar would cut through them.
    with capture_points(files) as points, nullcontext() if sys.stdout.isatty() else progress(files) as on_read:
        pipelines = [Pipeline(point, Reading(on_read)) for point in points]
        any_frames = write_frames(described_frames(pipelines), style, sum(map(len, points)) > 1, sys.stdout)
        sys.stdout.flush()
    warn(warning for pipeline in pipelines for warning in shortfalls(pipeline))
    if not any_frames:
        warn(["no Pulsar or BookKeeper frames were found; `pcapflow connections` lists what there is"])
