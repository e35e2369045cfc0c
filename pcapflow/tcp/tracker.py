"""Follow every connection of one capture point."""

from collections import Counter

import numpy as np

from pcapflow.capture.segments import Segments
from pcapflow.columns.wire import Array, mix
from pcapflow.tcp.connection import Connection
from pcapflow.tcp.duplicates import Duplicates
from pcapflow.tcp.log import Log
from pcapflow.tcp.output import Delivery
from pcapflow.tcp.runs import MIN_RUN, SortedBlock
from pcapflow.tcp.streams import Streams


class Tracker:
    def __init__(self) -> None:
        self.log = Log()
        self._streams = Streams(self.log)
        self.connections = self._streams.connections
        self._waiting: dict[int, Connection] = {}  # those with bytes held behind a hole
        self._duplicates = Duplicates()

    def feed(self, segments: Segments, start_ns: int) -> Delivery:
        """`start_ns` is when the capture began."""
        flow = mix(np.minimum(segments.source, segments.target), np.maximum(segments.source, segments.target))
        copy, twin = self._duplicates.find(segments, flow)
        stream = self._streams.assign(segments, flow, twin, start_ns)
        if self._streams.copies:
            copy |= np.isin(stream, self._streams.copies)
        for number, count in Counter(stream[copy].tolist()).items():
            self.connections[number].duplicates += count
        marks = () if copy.all() else self._follow(SortedBlock(segments.take(~copy), stream[~copy]))
        self._release(int(segments.time_ns[-1]))
        return self.log.delivery(*marks)

    def finish(self, end_ns: int) -> Delivery:
        for connection in self.connections:
            if connection.copy_of is None:
                connection.finish(end_ns)
        return self.log.delivery()

    def _follow(self, block: SortedBlock) -> tuple[Array, Array]:
        for stream, start, end, is_run in block.stretches():
            connection = self.connections[stream]
            for row in range(start, end):
                if is_run and end - row >= MIN_RUN and connection.is_calm() and block.take_run(connection, row, end):
                    break
                segment = block.segment(row)
                connection.receive(segment, block.payload(row, segment), block.options(row, segment))
            if connection.holds_bytes():
                self._waiting[stream] = connection
        return block.settle(self.connections)

    def _release(self, now_ns: int) -> None:
        """A connection that has gone quiet must not keep its bytes back for ever."""
        for stream, connection in list(self._waiting.items()):
            connection.give_up_holes(now_ns)
            if not connection.holds_bytes():
                del self._waiting[stream]
