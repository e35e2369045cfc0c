"""Find where TLS starts in a half: at once, behind a PROXY header, or after a few frames such as START_TLS."""

import re

from pcapflow.tcp.output import Piece
from pcapflow.tcp.proxy_header import proxy_header

# A handshake record with a hello, as far as the piece goes.
_HELLO = re.compile(rb"\x16\x03[\x00-\x04](?:..[\x01\x02]|.{0,2}\Z)", re.DOTALL)
# Only a few rounds of authentication come before an upgrade.
_MAX_STEPS = 8
_MAX_FRAME_BYTES = 1 << 16


class Opening:
    """Steps from frame to frame, so that a hello inside a payload is never taken for the connection's own."""

    __slots__ = ("_next", "_steps")

    def __init__(self, offset: int) -> None:
        self._next, self._steps = offset, _MAX_STEPS

    @property
    def is_plain(self) -> bool:
        return self._steps <= 0

    def find(self, piece: Piece) -> int | None:
        """Where in the piece the hello starts."""
        data = piece.data
        while not self.is_plain and (at := self._next - piece.offset) < len(data):
            if at >= 0 and _HELLO.match(data, at):
                return at
            self._steps -= 1
            if at >= 0 and (header := proxy_header(data, at)):
                self._next += header.size
            elif 0 <= at <= len(data) - 4 and (size := int.from_bytes(data[at : at + 4])) <= _MAX_FRAME_BYTES:
                self._next += 4 + size
            else:
                self._steps = 0
        return None
