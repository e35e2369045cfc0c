"""The first half of loading: from files to frames. What it yields can be sent to another process."""

from collections.abc import Generator
from dataclasses import dataclass

from pcapflow.capture.files import File
from pcapflow.capture.records import FileFacts
from pcapflow.columns.frames import Frames
from pcapflow.columns.rows import Rows
from pcapflow.model.tcp_tables import CONNECTIONS
from pcapflow.model.tls import Tls
from pcapflow.pipeline.blocks import Pipeline, Reading
from pcapflow.pipeline.conversation import Conversation
from pcapflow.tcp.output import Marks
from pcapflow.tcp.roles import connection_row, endpoint_name


@dataclass
class Framed:
    """One block."""

    frames: dict[str, Frames]  # by protocol
    acks: Marks


@dataclass
class Ending:
    """What is known only when all has been read."""

    facts: list[FileFacts]
    client_sides: list[int]
    tcp_rows: list[Rows]
    breaks: list[tuple[int, int, int]]  # as `Framer` has them


def framed(files: list[File], reading: Reading) -> Generator[Framed | Ending, None, None]:
    """Each block, and last the ending."""
    pipeline = Pipeline(files, reading)
    for block in pipeline.blocks():
        yield Framed(block.frames, block.delivery.acks)
    sides, log = pipeline.client_sides(), pipeline.tracker.log
    tcp_rows = [_connections(pipeline, sides), log.events, log.silences]
    yield Ending(pipeline.facts, sides, tcp_rows, pipeline.framer.breaks)


def _connections(pipeline: Pipeline, client_sides: list[int]) -> Rows:
    rows, silent = Rows(CONNECTIONS), Conversation()
    for connection, side in zip(pipeline.tracker.connections, client_sides, strict=True):
        talk = pipeline.framer.conversations.get(connection.stream, silent)
        tls, session = pipeline.tls_state(connection.stream), pipeline.tls.sessions.get(connection.stream)
        unread = sum(side.unread_bytes for side in session.sides.values()) if session and talk.frames else 0
        dropped = pipeline.tls.dropped_bytes(connection.stream)
        header = talk.halves[side].header
        real_client = header.client if header else None
        # What follows bytes that the network lost starts amid a frame. That is no flaw of the capture.
        skipped = 0 if any(half.undelivered for half in connection.halves) else talk.skipped_bytes
        rows.add(
            **connection_row(connection, side),
            protocol=talk.protocol if tls is None or (tls is Tls.DECRYPTED and talk.protocol) else "tls",
            tls=tls,
            proxy_header=header is not None,
            real_client=real_client and endpoint_name(real_client),
            real_client_host=real_client and real_client[0],
            frames=talk.frames,
            cut_frames=talk.cut_frames,
            large_frames=pipeline.framer.large_frames[connection.stream],
            abandoned_bytes=pipeline.tracker.log.abandoned[connection.stream],
            skipped_bytes=skipped + unread + dropped,
            dropped_tls_bytes=dropped,
        )
    return rows
