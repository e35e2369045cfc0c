"""Find where TLS starts in a half: at once, behind a PROXY header, or after a few frames such as START_TLS."""

import re

from pcapflow.tcp.output import Piece

# What a load balancer puts first: a line of text, or a signature and the length of the rest.
PROXY_HEADER = re.compile(rb"PROXY [ -~]{1,100}\r\n|\r\n\r\n\x00\r\nQUIT\n..(..)", re.DOTALL)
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
            if at >= 0 and (header := PROXY_HEADER.match(data, at)):
                self._next += len(header[0]) + int.from_bytes(header[1] or b"")
            elif 0 <= at <= len(data) - 4 and (size := int.from_bytes(data[at : at + 4])) <= _MAX_FRAME_BYTES:
                self._next += 4 + size
            else:
                self._steps = 0
        return None
