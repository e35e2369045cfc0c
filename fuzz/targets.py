"""One target for each parser. Each lets through every error but the one that its layer documents."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from fuzz.inputs import CAPTURES, MARK, SEGMENT, deliveries_of, packets_of, saved, segments_of
from pcapflow.bookkeeper.describe import BookkeeperDescriber
from pcapflow.bookkeeper.rows import BookkeeperRows
from pcapflow.capture.files import File
from pcapflow.capture.reader import read_records
from pcapflow.capture.records import FileFacts
from pcapflow.capture.segments import SYN, read_segments
from pcapflow.columns.frames import Sink
from pcapflow.filter.matching import frame_filter
from pcapflow.filter.syntax import FilterError
from pcapflow.model.errors import InputError
from pcapflow.model.frame import Frame, Place
from pcapflow.pipeline.blocks import Pipeline, Reading
from pcapflow.pipeline.described import described_frames
from pcapflow.pipeline.framing import Framer
from pcapflow.pulsar.describe import PulsarDescriber
from pcapflow.pulsar.rows import PulsarRows
from pcapflow.tcp.connection import Connection
from pcapflow.tcp.roles import client_sides, connection_row
from pcapflow.tcp.tracker import Tracker
from pcapflow.tls.keylog import KeyLog
from pcapflow.tls.layer import TlsLayer
from pcapflow.zookeeper.rows import ZookeeperRows

# Small, so that small inputs cross the ends of blocks.
_BLOCK_BYTES = 1 << 12


def files(data: bytes) -> None:
    with saved(data) as file, suppress(InputError):
        for records in read_records(file.path, FileFacts(file.name), block_bytes=_BLOCK_BYTES):
            assert (records.start + records.captured <= records.wire.size).all()


def headers(data: bytes) -> None:
    with saved(packets_of(data)) as file, suppress(InputError):
        for segments in read_segments([file], []):
            assert ((segments.payload + segments.captured <= segments.wire.size) | (segments.captured == 0)).all()
            for row in range(len(segments)):
                segments.endpoints(row)


def reassembly(data: bytes) -> None:
    _tracked(data)


def _tracked(data: bytes) -> list[Connection]:
    tracker, facts = Tracker(), list[FileFacts]()
    with saved(segments_of(data)) as file:
        blocks = read_segments([file], facts, block_bytes=4 * _BLOCK_BYTES)
        deliveries = [tracker.feed(segments, facts[0].first_ns or 0) for segments in blocks]
    ends: dict[int, int] = {}
    for delivery in [*deliveries, tracker.finish(facts[0].last_ns or 0)]:
        for piece in delivery.pieces:
            assert piece.offset >= ends.get(piece.half, piece.offset), "bytes came twice or out of order"
            ends[piece.half] = piece.offset + len(piece.data)
    connections = tracker.connections
    for connection, side in zip(connections, client_sides(connections, [None] * len(connections)), strict=True):
        connection_row(connection, side)
    for rows in (tracker.log.events, tracker.log.silences):
        rows.column("serial")  # rows are converted only when they are asked for
    return connections


@cache
def _connection() -> list[Connection]:
    return _tracked(SEGMENT.pack(0, 0, SYN, 0, 0, 1000, 0, b""))


def _protocol(name: str, rows: Any, describer: Any, data: bytes) -> None:
    """An input of odd length must show its protocol; any other is decoded as `name`, whatever it holds."""
    framer, sink = Framer(_connection(), (), {} if len(data) % 2 else {6650: name}), Sink()
    decoder, describing = rows(sink), describer and describer(len(data) % 4 > 1)
    for delivery in deliveries_of(data):
        if frames := framer.feed(delivery).get(name):
            decoder.add(frames)
            if describing:
                places = [Place("input", n, n, n * 10**6, 0, 0) for n in frames.serial.tolist()]
                assert len(list(describing.describe(frames, places))) == len(frames)
    for table in sink.tables.values():
        table.column("serial")


def tls(data: bytes) -> None:
    """A key log, then the conversation."""
    log, _, turns = data.partition(MARK)
    keys = KeyLog()
    keys.add(log)
    layer = TlsLayer(keys.of)
    for delivery in deliveries_of(turns):
        layer.feed(delivery)
    assert all(session.state is not None for session in layer.sessions.values())


@cache
def sample_frames() -> list[Frame]:
    """One of each command."""
    path = str(CAPTURES / "ack-timeout.pcap.zst")
    frames = described_frames([Pipeline([File(path, path)], Reading())])
    return list({frame.content.command: frame for frame in frames}.values())


def filters(data: bytes) -> None:
    try:
        # As Python decodes a command line.
        test = frame_filter(data.decode(errors="surrogateescape"), reveal=len(data) % 2 == 0)
    except FilterError as error:
        str(error).encode()
        return
    for frame in sample_frames():
        test(frame)


TARGETS: dict[str, Callable[[bytes], None]] = {
    "files": files,
    "headers": headers,
    "reassembly": reassembly,
    "pulsar": partial(_protocol, "pulsar", PulsarRows, PulsarDescriber),
    "bookkeeper": partial(_protocol, "bookkeeper", BookkeeperRows, BookkeeperDescriber),
    "zookeeper": partial(_protocol, "zookeeper", ZookeeperRows, None),
    "tls": tls,
    "filters": filters,
}
