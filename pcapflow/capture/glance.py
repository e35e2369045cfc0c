"""When a file's packets begin and end, from as little of it as will tell."""

import itertools
import re
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from pcapflow.capture import pcap, pcapng
from pcapflow.capture.clock import EDGE_NS
from pcapflow.capture.reader import open_file, read_records
from pcapflow.capture.records import Damaged, FileFacts
from pcapflow.columns.wire import Wire
from pcapflow.model.limits import BLOCK_BYTES, SILENCE_NS

# Holds the file's header and its first packets.
_HEAD_BYTES = 1 << 15
# Eight of the largest segments that offloading usually makes.
_TAIL_BYTES = 1 << 19
# In units of 65,536 s, which leave the upper half of a record's seconds alone: 12 days. A longer file is read whole.
_ERAS = 16
# Each try reads the whole tail. After these the file is read from its start.
_MAX_TRIES = 256


def read_times(path: str, name: str, only_head: bool = False) -> tuple[FileFacts, bool]:
    """The facts of what was read, and whether that was the whole file."""
    facts = FileFacts(name)
    with closing(read_records(path, facts, block_bytes=_HEAD_BYTES if only_head else BLOCK_BYTES, in_set=True)) as read:
        for number, _ in enumerate(read):
            if only_head and number and facts.first_ns:
                return facts, False
    return facts, True


def last_time(path: str, first_ns: int) -> int | None:
    """From the tail of an uncompressed file. None where that leaves any doubt."""
    if Path(path).stat().st_size <= _TAIL_BYTES:
        return None
    with open_file(path) as file:
        head = file.read(_HEAD_BYTES)
        if head[:4] != pcapng.MAGIC and head[:4] not in pcap.MAGICS:
            return None
        file.seek(-_TAIL_BYTES, 2)
        tail = file.read(_TAIL_BYTES)
    reader = (pcapng.PcapngReader if head[:4] == pcapng.MAGIC else pcap.PcapReader)(FileFacts(path))
    with suppress(Damaged):
        list(reader.read(Wire(head)))
    # A payload may look like a record, but no row of such runs on through half of the tail, with times in order.
    for start in itertools.islice(_likely_starts(head, tail[: _TAIL_BYTES // 4], first_ns), _MAX_TRIES):
        with suppress(Damaged):
            blocks = list(reader.read(Wire(tail[start:])))
            if blocks and blocks[-1].start[-1] > _TAIL_BYTES // 2:
                times = np.concatenate([[first_ns], *(block.time_ns for block in blocks)])
                if (np.diff(times) > -SILENCE_NS).all() and times[-1] - times[1] < EDGE_NS:
                    return int(times.max())
    return None


def _likely_starts(head: bytes, tail: bytes, first_ns: int) -> Iterator[int]:
    if head[:4] == pcapng.MAGIC:
        marks, before = [b"\x06\0\0\0" if head[8:9] == b"\x4d" else b"\0\0\0\x06"], 0
    else:
        order, era = pcap.MAGICS[head[:4]][0], first_ns // 10**9 >> 16
        marks, before = [struct.pack(f"{order}H", era + n & 0xFFFF) for n in range(_ERAS)], 2 * (order == "<")
    pattern = re.compile(b"(?=%s)" % b"|".join(map(re.escape, marks)))
    return (match.start() - before for match in pattern.finditer(tail, before))
