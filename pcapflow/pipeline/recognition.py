"""Tell each connection's protocol by its content."""

import re
from collections.abc import Mapping

from pcapflow.bookkeeper.dialect import BOOKKEEPER
from pcapflow.columns.frames import SIGNATURE_BYTES, Dialect
from pcapflow.model.limits import MAX_FRAME_BYTES, MAX_SEARCH_BYTES
from pcapflow.model.ports import CLUSTER_PORTS, USUAL_PORTS
from pcapflow.pipeline.conversation import DESCRIBED, Conversation
from pcapflow.pulsar.dialect import PULSAR
from pcapflow.tcp.connection import Connection
from pcapflow.tcp.proxy_header import proxy_header
from pcapflow.zookeeper.dialect import ZOOKEEPER

_DIALECTS = (PULSAR, BOOKKEEPER, ZOOKEEPER)
# Named, so that a report can say why it holds no frames.
_OTHER_PROTOCOLS = re.compile(
    rb"(?P<tls>[\x16\x17]\x03[\x01-\x04][\x00-\x48])"
    rb"|(?P<http>(?:GET|POST|PUT|HEAD|DELETE|OPTIONS|PATCH|PRI) [/*h]|HTTP/1\.[01] )"
)
_PLAIN_PORTS = frozenset(ports[0] for ports in USUAL_PORTS.values())


def recognise(
    talk: Conversation, connection: Connection, side: int, data: bytes, decode_as: Mapping[int, str]
) -> int | None:
    """Note in `talk` what a side's waiting bytes show, and give the start of the first frame in them."""
    half, sender = talk.halves[side], connection.halves[side]
    earliest = half.start == sender.bytes.start
    opening = sender.syn and earliest
    if opening and (header := proxy_header(data)):
        half.header, half.header_end = header, half.start + header.size
    behind_header = half.header_end is not None and half.header_end >= half.start
    if other := _OTHER_PROTOCOLS.match(data, max(0, (half.header_end or half.start) - half.start)):
        talk.protocol = other.lastgroup
        # In mid-stream this may be a message's payload, so the search goes on.
        if opening or behind_header:
            talk.search_ended = True
            return None
    forced = next((decode_as[port] for _, port in connection.ends if port in decode_as), None)
    head = data[:SIGNATURE_BYTES]
    if dialect := next((d for d in _DIALECTS if d.name == forced), _of_large_frame(head) if earliest else None):
        talk.protocol, talk.dialect = dialect.name, dialect
        return dialect.find(data, 0, True)
    # What ZooKeeper's dialect accepts where it is expected would fit other protocols too.
    if opening and (first := next((d for d in _DIALECTS if d.find(head, 0, d is not ZOOKEEPER) == 0), None)):
        candidates = [(0, first)]
    else:
        candidates = [(start, d) for d in _DIALECTS if (start := d.find(data, 0, False)) is not None]
    if not candidates:
        talk.search_ended = talk.searched + len(data) >= _budget(talk, connection)
        return None
    start, talk.dialect = min(candidates, key=lambda candidate: candidate[0])
    talk.protocol = talk.dialect.name
    return start


def _of_large_frame(head: bytes) -> Dialect | None:
    """The dialect in which this would start a frame, but for its size."""
    if int.from_bytes(head[:4]) <= MAX_FRAME_BYTES:
        return None
    allowed = MAX_FRAME_BYTES.to_bytes(4) + head[4:]
    return next((d for d in (PULSAR, BOOKKEEPER) if d.find(allowed, 0, False) == 0), None)


def _budget(talk: Conversation, connection: Connection) -> int:
    """Where frames are expected, the search outlasts the largest. Elsewhere that would slow unrelated traffic."""
    expected = talk.protocol is None and any(port in _PLAIN_PORTS for _, port in connection.ends)
    return MAX_SEARCH_BYTES + MAX_FRAME_BYTES * expected


def searched_in_vain(talks: Mapping[int, Conversation], connections: list[Connection]) -> dict[int, int]:
    """Bytes by stream, where the search was given up on a port of brokers or bookies. Any other may be anything."""
    unknown = [stream for stream, talk in talks.items() if talk.search_ended and talk.protocol is None]
    if not unknown:
        return {}
    ports = set(CLUSTER_PORTS)
    for stream, talk in talks.items():
        if talk.protocol in DESCRIBED and talk.client_side is not None:
            ports.add(connections[stream].ends[1 - talk.client_side][1])
    return {
        stream: _budget(talks[stream], connections[stream])
        for stream in unknown
        if any(
            port in ports and side != connections[stream].client_side
            for side, (_, port) in enumerate(connections[stream].ends)
        )
    }
