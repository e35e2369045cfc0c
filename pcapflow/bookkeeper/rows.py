"""Turn a block of BookKeeper frames into rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pcapflow.bookkeeper import v2, v3
from pcapflow.columns.frames import Frames, Sink
from pcapflow.columns.wire import Array
from pcapflow.model.bookkeeper_tables import BOOKIE_REPLIES, BOOKIE_REQUESTS, Operation
from pcapflow.model.schema import Flaw


def command_name(operation: int, is_request: bool) -> str:
    return Operation(operation).name + ("" if is_request else "_RESPONSE")


def read_frames(frames: Frames) -> Iterator[tuple[Array, bool, Frames, dict[str, Any]]]:
    """Requests and replies of each version in turn: a mask, whether they are requests, the frames, their columns."""
    fixed = frames.wire.u8(frames.start + 4) == v2.VERSION
    for is_fixed, is_request, read in (
        (True, True, v2.requests),
        (True, False, v2.replies),
        (False, True, v3.requests),
        (False, False, v3.replies),
    ):
        if (rows := (fixed == is_fixed) & (frames.from_client == is_request)).any():
            some = frames.take(rows)
            yield rows, is_request, some, read(some)


class BookkeeperRows:
    SCHEMAS = (BOOKIE_REQUESTS, BOOKIE_REPLIES)

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def add(self, frames: Frames) -> None:
        for _, is_request, some, columns in read_frames(frames):
            known = columns["operation"] != Operation.UNKNOWN
            self._sink.flaw(some, ~known & (some.captured == some.size), Flaw.UNPARSABLE, None)
            if not known.all():
                some, columns = some.take(known), {name: column[known] for name, column in columns.items()}
            for operation, count in enumerate(np.bincount(columns["operation"]).tolist()):
                if count:
                    self._sink.counts["bookkeeper", command_name(operation, is_request)] += count
            if is_request:
                self._sink.rows(BOOKIE_REQUESTS).extend(**some.where(), **columns, size=some.size)
                self._sink.await_tcp_ack(BOOKIE_REQUESTS, some)
            else:
                self._sink.rows(BOOKIE_REPLIES).extend(**some.where(), **columns)
