"""Decide which connection each segment belongs to, and number connections as Wireshark does."""

from dataclasses import dataclass

import numpy as np

from pcapflow.capture.segments import ACK, SYN, Segments
from pcapflow.columns.wire import Array, changes, stable_order
from pcapflow.model.errors import InputError
from pcapflow.model.left_out import too_many_connections
from pcapflow.model.limits import MAX_CONNECTIONS
from pcapflow.tcp.connection import Connection
from pcapflow.tcp.half import following
from pcapflow.tcp.log import Log


@dataclass(slots=True)
class _Flow:
    """A pair of endpoints, and the connection that has them now."""

    connection: Connection
    starts: list[int | None]  # each side's first sequence number after any SYN


class Streams:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._flows: dict[int, _Flow] = {}
        self.connections: list[Connection] = []
        self.copies: list[int] = []  # streams that repeat another under translated addresses

    def assign(self, segments: Segments, flow: Array, twin: Array, start_ns: int) -> Array:
        """Each segment's stream. Only the first packet of a flow in this block, or a SYN, can open one."""
        order = stable_order(flow)
        decides = changes(flow[order]) | (segments.flags[order] & SYN != 0)
        rows = np.sort(order[decides])
        side = (segments.source > segments.target)[rows]
        columns = (rows, flow[rows], side, segments.seq[rows], segments.ack[rows], segments.flags[rows])
        numbers = []
        for row, key, sender, seq, ack, flags in zip(*(column.tolist() for column in columns), strict=True):
            starts: list[int | None] = [following(seq) if flags & SYN else seq, ack if flags & ACK else None]
            if sender:
                starts.reverse()
            known = self._flows.get(key)
            if known is None or (flags & SYN and _is_another(known, starts, sender, bool(flags & ACK))):
                if known:
                    known.connection.replaced = True
                known = self._flows[key] = _Flow(self._open(segments, row, sender, int(twin[row]), start_ns), starts)
            elif flags & SYN:
                known.starts[sender] = starts[sender]
            numbers.append(known.connection.stream)

        stream = np.empty(len(flow), np.int64)
        stream[rows] = numbers
        stream[order] = stream[order[decides]][np.cumsum(decides) - 1]
        return stream

    def _open(self, segments: Segments, row: int, sender: int, twin: int, start_ns: int) -> Connection:
        if len(self.connections) >= MAX_CONNECTIONS:
            raise InputError(too_many_connections())
        source, target = segments.endpoints(row)
        serial, time_ns = int(segments.serial[row]), int(segments.time_ns[row])
        connection = Connection(len(self.connections), (target, source) if sender else (source, target), self._log)
        connection.first_serial, connection.first_ns = serial, time_ns
        connection.last_ns = time_ns if segments.flags[row] & SYN else start_ns
        if original := self._flows.get(twin):
            connection.copy_of = original.connection.stream
            self.copies.append(connection.stream)
        self.connections.append(connection)
        return connection


def _is_another(known: _Flow, starts: list[int | None], sender: int, answers: bool) -> bool:
    """A SYN with a new sequence number, or a SYN-ACK that answers no SYN of this connection."""
    if answers:
        return known.starts[1 - sender] != starts[1 - sender] and known.starts[sender] not in (None, starts[sender])
    return known.starts[sender] not in (None, starts[sender])
