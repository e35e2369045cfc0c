"""Collect the rows of a capture point into tables."""

import numpy as np
import pandas as pd

from pcapflow.bookkeeper.rows import BookkeeperRows
from pcapflow.capture.files import File
from pcapflow.capture.records import FileFacts
from pcapflow.columns.frames import Sink
from pcapflow.columns.rows import Rows
from pcapflow.columns.wire import Array
from pcapflow.model.schema import FLAWS, Flaw
from pcapflow.model.tcp_tables import CONNECTIONS
from pcapflow.model.tls import Tls
from pcapflow.pipeline.blocks import Pipeline, Reading
from pcapflow.pipeline.framing import DESCRIBED, Conversation
from pcapflow.pipeline.tables import Tables
from pcapflow.pipeline.tcp_acks import TcpAcks
from pcapflow.pulsar.rows import PulsarRows
from pcapflow.tcp.roles import connection_row
from pcapflow.zookeeper.rows import ZookeeperRows


def load_point(files: list[File], reading: Reading) -> Tables:
    pipeline, sink, tcp_acks = Pipeline(files, reading), Sink(), TcpAcks()
    decoders: dict[str, PulsarRows | BookkeeperRows | ZookeeperRows] = {
        "pulsar": PulsarRows(sink),
        "bookkeeper": BookkeeperRows(sink),
        "zookeeper": ZookeeperRows(sink),
    }
    for block in pipeline.blocks():
        for protocol, frames in block.frames.items():
            decoders[protocol].add(frames)
        for request in sink.requests:
            tcp_acks.expect(*request)
        sink.requests.clear()
        tcp_acks.settle(block.delivery.acks)
    for half, serial, time_ns in pipeline.framer.breaks:
        sink.rows(FLAWS).add(serial=serial, time_ns=time_ns, stream=half >> 1, from_client=half & 1, kind=Flaw.LENGTH)

    sides = pipeline.client_sides()
    log = pipeline.tracker.log
    decoded = [sink.rows(schema) for decoder in decoders.values() for schema in decoder.SCHEMAS]
    everything = [_connections(pipeline, sides), log.events, log.silences, sink.rows(FLAWS), *decoded]
    frames_by_name = {rows.schema.name: _finished(rows, np.array(sides, bool), pipeline.facts) for rows in everything}
    for name in ("events", "silences", "flaws"):
        frames_by_name[name] = frames_by_name[name].sort_values(["serial", "stream"], kind="stable", ignore_index=True)
    counts = {name: {c: n for (p, c), n in sorted(sink.counts.items()) if p == name} for name in DESCRIBED}
    return Tables(pipeline.facts, counts, **frames_by_name)


def _connections(pipeline: Pipeline, client_sides: list[int]) -> Rows:
    rows, silent = Rows(CONNECTIONS), Conversation()
    for connection, side in zip(pipeline.tracker.connections, client_sides, strict=True):
        talk = pipeline.framer.conversations.get(connection.stream, silent)
        tls, session = pipeline.tls_state(connection.stream), pipeline.tls.sessions.get(connection.stream)
        unread = sum(side.unread_bytes for side in session.sides.values()) if session and talk.frames else 0
        rows.add(
            **connection_row(connection, side),
            protocol=talk.protocol if tls is None or (tls is Tls.DECRYPTED and talk.protocol) else "tls",
            tls=tls,
            proxy_header=any(half.header_end is not None for half in talk.halves),
            frames=talk.frames,
            cut_frames=talk.cut_frames,
            skipped_bytes=talk.skipped_bytes + unread,
        )
    return rows


def _finished(rows: Rows, client_sides: Array, files: list[FileFacts]) -> pd.DataFrame:
    table = rows.frame()
    if "from_client" in table:
        table["from_client"] = table["from_client"].to_numpy() == client_sides[table["stream"].to_numpy()]
    if len(files) == 1:
        file, packet = np.zeros(len(table), np.int8), table["serial"]
    else:
        firsts = np.array([facts.first_serial for facts in files], np.uint32)
        file = np.maximum(np.searchsorted(firsts, table["serial"].to_numpy()) - 1, 0)
        packet = table["serial"] - firsts[file]
    table.insert(0, "file", pd.Categorical.from_codes(file, [facts.name for facts in files]))
    table.insert(1, "packet", packet)
    return table
