"""Describe BookKeeper's frames one by one."""

import heapq
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pcapflow.bookkeeper import v2, v3
from pcapflow.bookkeeper.rows import command_name, read_frames
from pcapflow.bookkeeper.wire_fields import v2_fields, v3_fields
from pcapflow.columns.frames import Frames
from pcapflow.columns.pending import Pending
from pcapflow.columns.rows import NULL
from pcapflow.columns.slices import Slices
from pcapflow.columns.wire import Array
from pcapflow.model.bookkeeper_tables import Flag, Status
from pcapflow.model.frame import Content, Fields, Place


class _Frame(NamedTuple):
    row: int
    is_request: bool
    whole: bool
    columns: dict[str, int]
    wire: Callable[[bool], Fields]


class BookkeeperDescriber:
    def __init__(self, reveal: bool) -> None:
        self._reveal = reveal
        self._pending = Pending()

    def describe(self, frames: Frames, places: list[Place]) -> Iterator[Content]:
        kinds = [_one_by_one(*kind) for kind in read_frames(frames)]
        for frame in heapq.merge(*kinds, key=lambda frame: frame.row):
            yield self._content(frame, places[frame.row])

    def _content(self, frame: _Frame, place: Place) -> Content:
        found = frame.columns
        if not found["operation"]:
            return Content("UNKNOWN", {"malformed": True} if frame.whole else {})
        fields: Fields = {name: found[name] for name in ("version", "ledger", "entry") if found[name] != NULL}
        # Version 2 pairs by the ids, which a snap length can cut off.
        can_pair = frame.whole or found["version"] != v2.VERSION or "entry" in fields
        if frame.is_request:
            if found["flags"]:
                fields["flags"] = [str(flag.name).lower() for flag in Flag(found["flags"])]
            if can_pair:
                self._pending.ask(place, {}, found["key"])
        else:
            if found["status"] >= 0:
                fields["status"] = Status(found["status"]).name
            if found.get("entries", NULL) > 0:
                fields["entries"] = found["entries"]
            if can_pair:
                fields |= self._pending.answer(place, found["key"])
        return Content(command_name(found["operation"], frame.is_request), fields, partial(frame.wire, self._reveal))


def _one_by_one(rows: Array, is_request: bool, frames: Frames, columns: dict[str, Any]) -> Iterator[_Frame]:
    if columns["version"][0] == v2.VERSION:
        bodies, fields = Slices(frames.wire, frames.start + 4, frames.start + frames.captured), v2_fields
    else:
        bodies, fields = v3.bodies(frames), v3_fields
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    whole = (frames.captured == frames.size).tolist()
    for row, is_whole, found, body in zip(np.flatnonzero(rows).tolist(), whole, values, bodies, strict=True):
        wire = partial(fields, is_request, body)
        yield _Frame(row, is_request, is_whole, dict(zip(columns, found, strict=True)), wire)
