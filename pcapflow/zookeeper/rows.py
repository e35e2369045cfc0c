"""Turn a block of ZooKeeper frames into rows."""

import numpy as np

from pcapflow.columns.frames import Frames, Sink
from pcapflow.columns.rows import NULL
from pcapflow.model.zookeeper_tables import ZOOKEEPER_FRAMES, SessionFrame

_WATCH_XID = -1
_PING_XID = -2
_CLOSE_TYPE = -11
_SESSION_EXPIRED = -112
# With the length prefix, and without or with the read-only flag.
CONNECT_REQUEST_BYTES = (48, 49)
CONNECT_REPLY_BYTES = (40, 41)


class ZookeeperRows:
    SCHEMAS = (ZOOKEEPER_FRAMES,)

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def add(self, frames: Frames) -> None:
        wire, start, asks = frames.wire, frames.start, frames.from_client
        xid, operation, error = (wire.read(">i4", start + at) for at in (4, 8, 16))
        timeout_at = np.where(asks, 16, 8)
        timeout_ms, session = wire.read(">i4", start + timeout_at), wire.i64(start + timeout_at + 4)
        sized = np.where(asks, np.isin(frames.size, CONNECT_REQUEST_BYTES), np.isin(frames.size, CONNECT_REPLY_BYTES))
        connect = (xid == 0) & sized & (frames.captured >= timeout_at + 12)
        kinds = {
            SessionFrame.EXPIRED: ~asks
            & np.where(connect, timeout_ms == 0, (xid != 0) & (frames.captured >= 20) & (error == _SESSION_EXPIRED)),
            SessionFrame.CONNECT: connect,
            SessionFrame.PING: xid == _PING_XID,
            SessionFrame.WATCH: xid == _WATCH_XID,
            SessionFrame.CLOSE: asks & (frames.captured >= 12) & (operation == _CLOSE_TYPE),
        }
        kind = np.select(list(kinds.values()), list(kinds), SessionFrame.OTHER)
        self._sink.rows(ZOOKEEPER_FRAMES).extend(
            **frames.where(),
            from_client=frames.side,
            kind=kind,
            session=np.where(kind == SessionFrame.CONNECT, session, NULL),
            timeout_ms=np.where(kind == SessionFrame.CONNECT, timeout_ms, NULL),
        )
