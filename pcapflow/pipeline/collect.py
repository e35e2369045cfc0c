"""The second half of loading: from frames to rows. It needs no pandas, which can be imported in the meantime."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass

from pcapflow.bookkeeper.rows import BookkeeperRows
from pcapflow.capture.files import File, capture_points
from pcapflow.columns.frames import Sink
from pcapflow.columns.rows import Rows
from pcapflow.model.left_out import large_batches
from pcapflow.model.schema import FLAWS, Flaw
from pcapflow.pipeline import worker
from pcapflow.pipeline.blocks import Reading
from pcapflow.pipeline.framed import Ending, framed
from pcapflow.pipeline.tcp_acks import TcpAcks
from pcapflow.pulsar.rows import PulsarRows
from pcapflow.zookeeper.rows import ZookeeperRows


@dataclass
class Collected:
    ending: Ending
    rows: list[Rows]  # of every table
    counts: Counter[tuple[str, str]]  # frames, by protocol and command


def collect_points(
    paths: Iterable[str | os.PathLike[str]], reading: Reading, meanwhile: Callable[[], object] = lambda: None
) -> list[Collected]:
    """`meanwhile` is work for this process to do while another starts reading, if one does."""
    with capture_points(paths) as points:
        return [collect(files, reading, meanwhile) for files in points]


def collect(files: list[File], reading: Reading, meanwhile: Callable[[], object] = lambda: None) -> Collected:
    sink, tcp_acks = Sink(), TcpAcks()
    decoders: dict[str, PulsarRows | BookkeeperRows | ZookeeperRows] = {
        "pulsar": PulsarRows(sink),
        "bookkeeper": BookkeeperRows(sink),
        "zookeeper": ZookeeperRows(sink),
    }
    with closing(
        worker.framed_elsewhere(files, reading, meanwhile) if worker.pays(files) else framed(files, reading)
    ) as items:
        while not isinstance(item := next(items), Ending):
            for protocol, frames in item.frames.items():
                decoders[protocol].add(frames)
            for request in sink.requests:
                tcp_acks.expect(*request)
            sink.requests.clear()
            tcp_acks.settle(item.acks)
    for warning in large_batches(sink.large_batches):
        item.facts[0].leave_out(warning)
    for half, serial, time_ns in item.breaks:
        sink.rows(FLAWS).add(serial=serial, time_ns=time_ns, stream=half >> 1, from_client=half & 1, kind=Flaw.LENGTH)
    decoded = [sink.rows(schema) for decoder in decoders.values() for schema in decoder.SCHEMAS]
    return Collected(item, [*item.tcp_rows, sink.rows(FLAWS), *decoded], sink.counts)
