"""Find ZooKeeper's frames in a stream of bytes. They have no magic number, so only a few kinds identify it."""

import re
import struct

from pcapflow.columns.frames import SIGNATURE_BYTES, Dialect
from pcapflow.model.limits import MAX_FRAME_BYTES

_SIZE = struct.Struct(">I").unpack_from
_SMALLEST = 8
_FIRST_WINDOW = 1024
# Each is an anchor that is quick to search for, then a look back at the whole head; and whether a client sends it.
_SIGNATURES = tuple(
    (re.compile(anchor + b"(?<=(" + head + b"))", re.DOTALL), from_client)
    for anchor, head, from_client in (
        (rb"\xfe\0\0\0\x0b", rb"\0\0\0\x08\xff\xff\xff.{5}", True),  # ping
        (rb"\xff\xfe\0.{7}\0{4}", rb"\0\0\0\x10\xff\xff.{14}", False),
        (rb"\x10", rb"\0\0\0[\x2c\x2d]\0{5}.{7}\0.{11}\0\0\0.", True),  # connect, up to the password's length
        (rb"\x10", rb"\0\0\0[\x24\x25]\0{5}.{11}\0\0\0.", False),
        # exists, getData or getChildren. A broker asks these so often that it never pings.
        (rb"/", rb"\0\0[\0\x01].[\0-\x7f]...\0\0\0[\x03\x04\x08\x0c]\0\0[\0\x01]./", True),
    )
)
_PATH_AT = 16
# Too loose to tell the protocol by: a request's type, or a reply's zxid and error.
_ANY_HEAD = re.compile(
    rb"\0[\0-\x0f]..[\0-\x7f]..[^\0]"
    rb"(?:\0\0\0[\x01-\x16](?:\0\0..\/|\0\0\0.\0\xff{4})|\0.{7}(?:\0{4}|\xff\xff\xff[\x7e-\xff]))",
    re.DOTALL,
)


def _adds_up(data: bytes, match: re.Match[bytes]) -> bool:
    """A read holds its path and one more byte."""
    start = match.start(1)
    return match[0] != b"/" or bool(_SIZE(data, start)[0] == _SIZE(data, start + _PATH_AT - 4)[0] + _PATH_AT - 3)


def _find(data: bytes, at: int, expected: bool) -> int | None:
    """In windows that double. A signature that never occurs would else be sought to the end after every break."""
    window = _FIRST_WINDOW
    while at < len(data):
        start = _first_head(data, at, at + window + SIGNATURE_BYTES, expected)
        if start is not None and start < at + window:
            return start
        at, window = at + window, 2 * window
    return None


def _first_head(data: bytes, at: int, end: int, expected: bool) -> int | None:
    starts = [
        next((m.start(1) for m in signature.finditer(data, at, end) if m.start(1) >= at and _adds_up(data, m)), None)
        for signature, _ in _SIGNATURES
    ]
    if expected:
        heads = _ANY_HEAD.finditer(data, at, end)
        starts.append(next((m.start() for m in heads if _SIZE(m[0])[0] >= _PATH_AT), None))
    return min((start for start in starts if start is not None), default=None)


def _walk(data: bytes, at: int, starts: list[int]) -> tuple[int, int]:
    while at + 4 <= len(data):
        size = _SIZE(data, at)[0]
        if not _SMALLEST <= size <= MAX_FRAME_BYTES:
            return at, 0
        if at + size + 4 > len(data):
            return at, size + 4
        starts.append(at)
        at += size + 4
    return at, 4


def _from_client(data: bytes, at: int) -> bool | None:
    head = data[at : at + 40]
    return next((side for s, side in _SIGNATURES if any(m.start(1) == 0 for m in s.finditer(head))), None)


ZOOKEEPER = Dialect("zookeeper", _find, _walk, _from_client)
