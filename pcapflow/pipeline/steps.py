"""Stream what happens on one connection: its frames, and what TCP does around them."""

import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcapflow.capture.records import start_of
from pcapflow.columns.rows import Rows
from pcapflow.model.frame import Frame
from pcapflow.model.selection import Wanted
from pcapflow.model.tcp_tables import Event
from pcapflow.pipeline.blocks import Block, Pipeline
from pcapflow.pipeline.conversation import DESCRIBED
from pcapflow.pipeline.described import Describer
from pcapflow.pipeline.follow import check_stream
from pcapflow.tcp.output import place


@dataclass(frozen=True)
class Step:
    """It has one of the last four fields. Rows are those of `events` and `silences`, with their nulls as None."""

    serial: int
    time_ns: int
    side: int
    silence: dict[str, Any] | None = None
    event: dict[str, Any] | None = None
    frame: Frame | None = None
    data_bytes: int = 0  # of a packet whose content is not decoded


def steps(pipeline: Pipeline, stream: int, reveal: bool = False) -> Iterator[Step]:
    """In the order of their packets."""
    describer, reader = Describer(pipeline, reveal), _Reader(pipeline, stream)
    held: list[Step] = []
    for block in pipeline.blocks():
        if stream >= len(pipeline.tracker.connections):
            continue
        connection = pipeline.tracker.connections[stream]
        held += reader.tcp_steps(block)
        for frame in describer.of_block(_only(block, stream)):
            held.append(Step(frame.place.serial, frame.place.time_ns, connection.ends.index(frame.source), frame=frame))
        # A silence is logged once it is answered, and bytes behind a hole once it is filled or given up.
        lacking = any(h.missing or (h.jump and h.jump[0] == h.bytes.next) for h in connection.halves)
        if not (connection.silences.pending or connection.holds_bytes() or lacking):
            yield from sorted(held, key=_order)
            held = []
    check_stream(pipeline, stream)
    yield from sorted(held, key=_order)


def _only(block: Block, stream: int) -> Block:
    """With that stream's frames alone. Silences are steps of their own, so frames need not tell of them."""
    own = {name: frames.take(frames.stream == stream) for name, frames in block.frames.items()}
    own = {name: frames for name, frames in own.items() if len(frames)}
    return replace(block, delivery=replace(block.delivery, silences=[]), frames=own)


def between(found: Iterable[Step], pipeline: Pipeline, wanted: Wanted) -> Iterator[Step]:
    """Those in the wanted time, and the silences that reach into it."""
    selection = None
    for step in found:
        selection = selection or wanted.resolve(start_of(pipeline.facts), None)
        if selection.overlaps(step.time_ns - int(step.silence["idle_s"] * 1e9 if step.silence else 0), step.time_ns):
            yield step


def _order(step: Step) -> tuple[int, int, int]:
    """A silence that lasts to the capture's end has the last packet's number, and a later time."""
    closes = step.event is not None and step.event["kind"] == Event.FIN
    return step.serial, step.time_ns, 0 if step.silence else 3 if closes else 1 if step.event else 2


class _Reader:
    def __init__(self, pipeline: Pipeline, stream: int) -> None:
        self._pipeline, self._stream = pipeline, stream
        self._read: dict[str, int] = {}  # by table: the rows so far
        self._holes: dict[tuple[int, int], int] = {}  # by side and sequence number: the bytes told of so far
        self._ends = [0, 0]  # by side: the place of the last data

    def tcp_steps(self, block: Block) -> Iterator[Step]:
        log = self._pipeline.tracker.log
        for row in self._new_rows(log.silences):
            yield Step(row["serial"], row["time_ns"], row["from_client"], silence=row)
        for row in (*self._new_rows(log.events), *self._open_holes()):
            if row["kind"] == Event.HOLE:
                yield from self._hole(row)
            else:
                yield Step(row["serial"], row["time_ns"], row["from_client"], event=row)
        talk = self._pipeline.framer.conversations.get(self._stream)
        if not talk or talk.protocol not in DESCRIBED:
            yield from (step for side in (0, 1) for step in self._data(block, side))

    def _hole(self, row: dict[str, Any]) -> Iterator[Step]:
        """What is new of it. Its last bytes may be `abandoned`: not waited for, which says nothing of the capture."""
        side, seq, length = row["from_client"], row["seq"], row["length"]
        self._holes[side, seq], new = length, length - self._holes.get((side, seq), 0)
        given_up = self._pipeline.tracker.log.abandoned_before.get((2 * self._stream + side, (seq + length) % 2**32), 0)
        for size, abandoned in ((new - given_up, False), (min(new, given_up), True)):
            if size > 0:
                yield Step(row["serial"], row["time_ns"], side, event=row | {"length": size, "abandoned": abandoned})

    def _new_rows(self, rows: Rows) -> list[dict[str, Any]]:
        start, self._read[rows.schema.name] = self._read.get(rows.schema.name, 0), len(rows)
        own = start + np.flatnonzero(rows.column("stream")[start:] == self._stream)
        columns = {}
        for column in rows.schema.columns:
            values = rows.column(column.name)[own]
            null = np.iinfo(values.dtype).min if str(column.dtype).startswith("Int") else None
            columns[column.name] = [None if value == null else value for value in values.tolist()]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _open_holes(self) -> Iterator[dict[str, Any]]:
        """TCP logs a hole only when the next one comes, which is too late for its place among the steps."""
        for side, half in enumerate(self._pipeline.tracker.connections[self._stream].halves):
            if half.hole:
                start, end, serial, time_ns = half.hole
                row = {"serial": serial, "time_ns": time_ns, "from_client": side, "kind": Event.HOLE}
                yield row | {"seq": half.seq(start), "length": end - start}

    def _data(self, block: Block, side: int) -> Iterator[Step]:
        half, marks = 2 * self._stream + side, block.wire_carriers
        pieces = [piece for piece in block.wire if piece.half == half]
        starts = place(np.array(half), np.array([piece.offset for piece in pieces], np.int64)).tolist()
        rows = slice(*np.searchsorted(marks.place, place(np.array([half, half + 1]), np.array(0))))
        columns = (column[rows].tolist() for column in (marks.place, marks.serial, marks.time_ns))
        for end, serial, time_ns in zip(*columns, strict=True):
            at = bisect.bisect_left(starts, end) - 1
            # A mark beyond its piece is the end of a hole, unless a snap length cut the piece.
            if at >= 0 and (pieces[at].cut or end <= starts[at] + len(pieces[at].data)):
                start, self._ends[side] = max(self._ends[side], starts[at]), end
                if end > start:
                    yield Step(serial, time_ns, side, data_bytes=end - start)
