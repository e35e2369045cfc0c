"""Note when TCP acknowledged each request. That tells a silent process from a silent network."""

from dataclasses import dataclass

import numpy as np

from pcapflow.columns.batch import Batch
from pcapflow.columns.frames import Frames
from pcapflow.columns.rows import Rows
from pcapflow.columns.wire import Array
from pcapflow.tcp.output import Marks, place

# In a one-way capture nothing is ever acknowledged. Real windows hold far fewer requests.
_MAX_WAITING = 50_000


@dataclass
class _Waiting(Batch):
    row: Array
    place: Array
    time_ns: Array


class TcpAcks:
    def __init__(self) -> None:
        self._waiting: dict[Rows, _Waiting] = {}

    def expect(self, rows: Rows, first_row: int, frames: Frames) -> None:
        end = place(2 * frames.stream + frames.side, frames.offset + frames.size)
        new = _Waiting(first_row + np.arange(len(frames)), end, frames.time_ns)
        self._waiting[rows] = self._waiting[rows].followed_by(new) if rows in self._waiting else new

    def settle(self, acks: Marks) -> None:
        for rows, waiting in self._waiting.items():
            mark, found = acks.reaching(waiting.place)
            delay_ns = acks.time_ns[mark[found]] - waiting.time_ns[found]
            rows.column("tcp_ack_s")[waiting.row[found]] = np.maximum(delay_ns, 0) / 1e9
            self._waiting[rows] = waiting.take(np.flatnonzero(~found)[-_MAX_WAITING:])
