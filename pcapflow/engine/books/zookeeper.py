"""ZooKeeper's book."""

from typing import final

from mypy_extensions import i64

from pcapflow.binary.numbers import NULL
from pcapflow.engine.books.debts import Debts
from pcapflow.engine.books.journal import Journal
from pcapflow.engine.framing.conversation import RawFrame
from pcapflow.engine.rows import columns
from pcapflow.engine.rows.trouble import CLUSTER
from pcapflow.engine.tcp.connection import Connection
from pcapflow.model.zookeeper_tables import ZOOKEEPER_FRAMES, SessionFrame
from pcapflow.protocols.zookeeper.frame import ZookeeperFrame


@final
class ZookeeperBook:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._frames = journal.table(ZOOKEEPER_FRAMES)
        self._requests: dict[int, Debts] = {}  # by stream

    def enter(self, connection: Connection, frame: RawFrame) -> None:
        row, said = self._frames, ZookeeperFrame(frame.data, frame.start, frame.end, frame.size, frame.from_client)
        row.begin(frame.serial, frame.time_ns, frame.stream)
        row.put(columns.FROM_CLIENT, frame.side)
        row.put(columns.KIND, said.kind)
        row.put(columns.SESSION, said.session)
        row.put(columns.TIMEOUT_MS, said.timeout_ms)
        row.put(columns.LIKENESS, said.kind)
        row.put(columns.CITED, i64(said.kind in (SessionFrame.CONNECT, SessionFrame.CLOSE, SessionFrame.EXPIRED)))
        debts = self._requests.get(frame.stream)
        if debts is None:
            debts = self._requests[frame.stream] = Debts(row, connection, CLUSTER)
        if frame.from_client:
            self._journal.owe(debts, said.xid)
            return
        if frame.follows_a_loss:
            debts.note_loss()
        self._journal.excuse_missed(debts, said.xid)
        if (ordinal := debts.remove(said.xid)) != NULL:
            self._journal.settle(debts, ordinal, frame, row, i64(said.kind == SessionFrame.EXPIRED))
