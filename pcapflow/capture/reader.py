"""Read the records of one file, whatever its format."""

import io
import itertools
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import cast

from pcapflow.capture import pcap, pcapng
from pcapflow.capture.clock import with_sound_times
from pcapflow.capture.digest import Digesting
from pcapflow.capture.records import CutShort, Damaged, Empty, FileFacts, Foreign, Records, Unstarted
from pcapflow.capture.source import read_blocks
from pcapflow.columns.wire import Wire
from pcapflow.model.errors import InputError
from pcapflow.model.limits import BLOCK_BYTES

STANDARD_INPUT = "-"

_CONVERT = "Convert it with `editcap -F pcapng`"
# Offset, magic number, and what to tell someone who passed such a file.
_NOT_CAPTURES = (
    (0, b"PK\x03\x04", "is a zip archive. Unpack it first"),
    (257, b"ustar", "is a tar archive. Unpack it first"),
    (0, b"7z\xbc\xaf", "is a 7-Zip archive. Unpack it first"),
    (0, b"snoop\0", f"is a snoop capture. {_CONVERT}"),
    (0, b"GMBU", f"is a Network Monitor capture. {_CONVERT}"),
    (0, b"\x02\x21\x4c\x18", "is in lz4's legacy format. Unpack it with `lz4 -d`"),
    (0, b"\r\n\r\r\r\n", "was changed by a terminal or a copy in text mode. Copy it again, without `-t`"),
    (0, b"\xff\xfe", "is UTF-16 text, which PowerShell's `>` makes of a capture. Record with `tcpdump -w FILE`"),
)


class NoCapture(InputError):
    """The file is plainly something else, so no packets are lost with it."""


def open_file(path: str) -> AbstractContextManager[io.BufferedIOBase]:
    if path == STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("standard input: nothing is piped in")
        return nullcontext(cast(io.BufferedIOBase, sys.stdin.buffer))
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_records(
    path: str,
    facts: FileFacts,
    on_read: Callable[[int], object] | None = None,
    block_bytes: int = BLOCK_BYTES,
    in_set: bool = False,
    hashed: bool = False,
) -> Generator[Records, None, None]:
    """Yield a file's records a block at a time. Damage after the first packet is a warning; before it, an error."""
    with open_file(path) as file:
        digesting = Digesting(file) if hashed else None
        try:
            yield from with_sound_times(_cut(read_blocks(digesting or file, block_bytes, on_read), facts), facts)
        except Damaged as damage:
            if facts.packets:
                tell = facts.warn if isinstance(damage, CutShort) else facts.leave_out
                tell(f"the file {damage}. Only its first {facts.packets:,} packets were read")
            elif in_set and isinstance(damage, Unstarted):
                # tcpdump leaves such a last file when it is killed, or copied from, just after a rotation.
                facts.warn(f"the file {damage}")
            else:
                refusal = NoCapture if isinstance(damage, Foreign) else InputError
                raise refusal(f"{facts.name}: the file {damage}") from None
        if digesting:
            facts.digest = digesting.finish()


def _cut(blocks: Iterator[list[bytes]], facts: FileFacts) -> Iterator[Records]:
    head: list[bytes] = []
    for parts in blocks:
        head += parts
        if sum(map(len, head)) >= 4:
            break
    reader = _reader_for(b"".join(part[:512] for part in head[:512])[:512], facts)
    rest = b""
    for parts in itertools.chain([head], blocks):
        wire = Wire(rest, *parts)
        used = yield from reader.read(wire)
        rest = wire.data[used : wire.size]
    if rest and facts.packets:
        raise CutShort("is cut short in the middle of a packet")
    if rest:
        raise Unstarted("ends before its first packet")


def _reader_for(head: bytes, facts: FileFacts) -> pcap.PcapReader | pcapng.PcapngReader:
    if head[:4] in pcap.MAGICS:
        return pcap.PcapReader(facts)
    if head[:4] == pcapng.MAGIC:
        return pcapng.PcapngReader(facts)
    if not head:
        raise Empty("is empty")
    for at, magic, advice in _NOT_CAPTURES:
        if head.startswith(magic, at):
            raise Damaged(advice)
    if head.startswith(b"tcpdump: "):
        raise Foreign(
            "starts with tcpdump's messages. Record it again without `-t` on ssh or kubectl, and without 2>&1"
        )
    if "".join(head.decode(errors="ignore").split()).isprintable():
        raise Foreign("is text, not a capture. tcpdump saves packets only with `-w FILE`")
    raise Foreign("is not a pcap or pcapng capture")
