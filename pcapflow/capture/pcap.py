"""The classic pcap format."""

import struct
from collections.abc import Generator

import numpy as np

from pcapflow.capture.chain import chain
from pcapflow.capture.records import Damaged, FileFacts, Records
from pcapflow.columns.wire import Array, Wire
from pcapflow.model.left_out import record_claim
from pcapflow.model.limits import MAX_RECORD_BYTES

_FILE_HEADER = 24
# Magic number: nanoseconds in a tick, and the size of a record's header. The last is the "modified" format.
_VARIANTS = {0xA1B2C3D4: (1000, 16), 0xA1B23C4D: (1, 16), 0xA1B2CD34: (1000, 24)}
MAGICS = {struct.pack(f"{order}I", magic): (order, *rest) for magic, rest in _VARIANTS.items() for order in "<>"}


class PcapReader:
    def __init__(self, facts: FileFacts) -> None:
        self._facts = facts
        self._order, self._tick_ns, self._header, self._link_type = "<", 0, 16, 0

    def read(self, wire: Wire) -> Generator[Records, None, int]:
        """Yield the whole records in `wire`, and return how many bytes they took."""
        at = 0
        while True:
            # Also met in mid-file, where captures were joined with `cat`.
            if variant := MAGICS.get(wire.data[at : at + 4]):
                if at + _FILE_HEADER > wire.size:
                    return at
                self._order, self._tick_ns, self._header = variant
                # The upper bits describe the frame check sequence.
                self._link_type = struct.unpack_from(f"{self._order}I", wire.data, at + 20)[0] & 0xFFFF
                at += _FILE_HEADER
            # Only the first try: each one looks at the whole block.
            guessed, at = chain(at, *self._guesses(wire, at)) if at <= _FILE_HEADER else (np.zeros(0, np.int64), at)
            walked, at, size = self._walk(wire, at)
            if len(starts := np.append(guessed, np.array(walked, np.int64))):
                yield self._records(wire, starts)
            if size is None:
                return at
            if wire.data[at : at + 4] not in MAGICS:
                raise Damaged(f"is damaged: a packet {record_claim(size)}")

    def _guesses(self, wire: Wire, at: int) -> tuple[Array, Array]:
        """Starts and ends of what may be records. The upper half of a record's seconds stays the same for 18 hours."""
        upper = at + (2 if self._order == "<" else 0)
        pairs = [np.frombuffer(wire.data, "u2", (wire.size - at) // 2, upper + odd) for odd in (0, 1)]
        alike = [side == pairs[0][:1] for side in pairs]
        if sum(map(np.count_nonzero, alike)) * self._header > wire.size:
            # More than could be records, as when the clock stood at 1970 and every zero matches.
            alike = [side[:0] for side in alike]
        starts = at + np.sort(np.append(2 * np.flatnonzero(alike[0]), 2 * np.flatnonzero(alike[1]) + 1))
        sizes = wire.read(f"{self._order}u4", starts + 8)
        ends = starts + self._header + sizes
        whole = (sizes > 0) & (sizes <= MAX_RECORD_BYTES) & (ends <= wire.size)
        return starts[whole], ends[whole]

    def _walk(self, wire: Wire, at: int) -> tuple[list[int], int, int | None]:
        """Record offsets up to the buffer's end, or up to an impossible size, which is returned too."""
        data, header, last = wire.data, self._header, wire.size - self._header
        unpack = struct.Struct(f"{self._order}8xI").unpack_from
        starts: list[int] = []
        while at <= last:
            (size,) = unpack(data, at)
            if not 0 < size <= MAX_RECORD_BYTES and (
                size or data[at : at + 4] in MAGICS or not any(data[at : at + 16])
            ):
                return starts, at, size
            starts.append(at)
            at += header + size
        return starts, starts.pop() if at > wire.size else at, None

    def _records(self, wire: Wire, at: Array) -> Records:
        seconds, ticks, captured, length = wire.words(f"{self._order}u4", at, 4)
        first = self._facts.last_number + 1
        self._facts.last_number += len(at)
        return Records(
            wire,
            number=np.arange(first, first + len(at)),
            time_ns=seconds * 10**9 + ticks * self._tick_ns,
            start=at + self._header,
            captured=captured,
            length=np.maximum(length, captured),
            link_type=np.full(len(at), self._link_type),
            interface=np.zeros(len(at), np.int64),
        )
