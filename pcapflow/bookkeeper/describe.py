"""Describe BookKeeper's frames one by one."""

import heapq
import struct
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from pcapflow.bookkeeper import v2, v3
from pcapflow.bookkeeper.bookkeeper_pb2 import AuthMessage, Request, Response
from pcapflow.bookkeeper.entry import ENTRY_HEADER
from pcapflow.bookkeeper.rows import command_name, read_frames
from pcapflow.columns.frames import Frames
from pcapflow.columns.pending import Pending
from pcapflow.columns.rows import NULL
from pcapflow.columns.slices import Slices
from pcapflow.columns.tree import parse, tree
from pcapflow.model.bookkeeper_tables import Flag, Status
from pcapflow.model.frame import Content, Fields, Place
from pcapflow.model.secrets import secret_text


class BookkeeperDescriber:
    def __init__(self, reveal: bool) -> None:
        self._reveal = reveal
        self._pending = Pending()

    def describe(self, frames: Frames, places: list[Place]) -> Iterator[Content]:
        kinds = [_rows(rows, is_request, some, columns) for rows, is_request, some, columns in read_frames(frames)]
        for row, is_request, whole, found, wire in heapq.merge(*kinds, key=lambda item: item[0]):
            if not found["operation"]:
                yield Content("UNKNOWN", {"malformed": True} if whole else {})
                continue
            fields = {name: found[name] for name in ("version", "ledger", "entry") if found[name] != NULL}
            # Version 2 pairs by the ids, which a snap length can cut off.
            can_pair = whole or found["version"] == 3 or "entry" in fields
            if is_request:
                if found["flags"]:
                    fields["flags"] = [str(flag.name).lower() for flag in Flag(found["flags"])]
                if can_pair:
                    self._pending.ask(places[row], {}, found["key"])
            else:
                if found["status"] >= 0:
                    fields["status"] = Status(found["status"]).name
                if can_pair:
                    fields |= self._pending.answer(places[row], found["key"])
            yield Content(command_name(found["operation"], is_request), fields, partial(wire, self._reveal))


def _rows(rows: Any, is_request: bool, frames: Frames, columns: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    fixed = columns["version"][0] == v2.VERSION
    bodies = Slices(frames.wire, frames.start + 4, frames.start + frames.captured) if fixed else v3.bodies(frames)
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    whole = (frames.captured == frames.size).tolist()
    for row, is_whole, found, body in zip(np.flatnonzero(rows).tolist(), whole, values, bodies, strict=True):
        wire = partial(_v2_wire if fixed else _v3_wire, is_request, body)
        yield row, is_request, is_whole, dict(zip(columns, found, strict=True)), wire


def _v3_wire(is_request: bool, body: bytes, reveal: bool) -> Fields:
    message = parse(Request if is_request else Response, body)
    return {} if message is None else tree(message, reveal)


# The fixed fields after the header, by opcode and whether it is a request. Names are version 3's where it has one.
_IDS = ("ledgerId", "entryId")
_LAYOUTS = {
    (v2.ADD, True): (f">{v2.MASTER_KEY}s4q", ("masterKey", *_IDS, "lac", "ledgerLength")),
    (v2.ADD, False): (">iqq", ("rc", *_IDS)),
    (v2.READ, True): (">qq", _IDS),
    (v2.READ, False): (">iqq", ("rc", *_IDS)),
    (v2.BATCH_READ, True): (">qqqiq", (*_IDS, "requestId", "maxCount", "maxBytes")),
    (v2.BATCH_READ, False): (">iqqq", ("rc", *_IDS, "requestId")),
}


def _v2_wire(is_request: bool, body: bytes, reveal: bool) -> Fields:
    opcode = body[1]
    found: Fields = {"opcode": opcode, "flags": int.from_bytes(body[2:4])}
    if opcode == v2.AUTH:
        message = parse(AuthMessage, body[4:])
        return found if message is None else found | tree(message, reveal)
    layout, names = _LAYOUTS[opcode, is_request]
    if (rest := len(body) - 4 - struct.calcsize(layout)) < 0:
        return found
    found |= zip(names, struct.unpack_from(layout, body, 4), strict=True)
    if is_request and (opcode == v2.ADD or rest):
        found["masterKey"] = secret_text("", "masterKey", found.get("masterKey") or body[-rest:], reveal)
    if opcode == v2.ADD and is_request:
        found["body"] = secret_text("", "body", body[-ENTRY_HEADER - rest :], reveal)
    elif rest and not is_request:
        found["body"] = secret_text("", "body", body[-rest:], reveal)
    return found
