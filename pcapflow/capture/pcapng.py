"""The pcapng format: sections, each with its own byte order and interfaces."""

import struct
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np

from pcapflow.capture.chain import chain
from pcapflow.capture.records import NO_TIME, Damaged, FileFacts, Records
from pcapflow.columns.wire import Array, Wire
from pcapflow.model.left_out import record_claim
from pcapflow.model.limits import MAX_RECORD_BYTES

MAGIC = b"\n\r\r\n"
_BYTE_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _STATISTICS, _PACKET, _SECRETS = 0x0A0D0D0A, 1, 2, 3, 5, 6, 10
_PACKET_BLOCKS = frozenset((_PACKET, _SIMPLE_PACKET, _OLD_PACKET))
# Journal entries and custom blocks are not packets, but Wireshark gives each a frame number.
_NUMBERED_BLOCKS = (9, 0xBAD, 0x40000BAD)
_RESOLUTION, _TIME_OFFSET, _INTERFACE_DROPS, _KERNEL_DROPS = 9, 14, 5, 7
_TLS_KEY_LOG = 0x544C534B
_LAST_SECOND = 2**63 // 10**9 - 1


@dataclass
class _Interface:
    link_type: int
    snap_length: int
    ticks_a_second: int
    offset_s: int
    dropped: int = 0

    def times(self, ticks: Array) -> Array:
        # Python's integers where 64 bits would overflow: only exotic clocks pay for it.
        plain = self.ticks_a_second <= 10**9 and abs(self.offset_s) < _LAST_SECOND and ticks.max() < 2**62
        ticks = ticks.astype(np.int64 if plain else object)
        seconds = ticks // self.ticks_a_second + self.offset_s
        nanoseconds = ticks % self.ticks_a_second * 10**9 // self.ticks_a_second
        possible = (seconds >= 0) & (seconds <= _LAST_SECOND)
        return np.where(possible, seconds * 10**9 + nanoseconds, NO_TIME).astype(np.int64)


class PcapngReader:
    def __init__(self, facts: FileFacts) -> None:
        self._facts = facts
        self._order = "<"
        self._interfaces: list[_Interface] = []

    def read(self, wire: Wire) -> Generator[Records, None, int]:
        """Yield the whole records in `wire`, and return how many bytes they took."""
        guessed, at = chain(0, *self._guesses(wire))
        if len(guessed):
            yield from self._records(wire, guessed)
        while True:
            starts, at = self._walk(wire, at)
            if starts:
                yield from self._records(wire, np.array(starts))
            if at + 12 > wire.size:
                return at
            if wire.data[at : at + 4] == MAGIC:
                if (order := _BYTE_ORDERS.get(wire.data[at + 8 : at + 12])) is None:
                    raise Damaged("is damaged: a section has no byte order")
                self._order = order
            kind, size = struct.unpack_from(f"{self._order}II", wire.data, at)
            if not 12 <= size <= MAX_RECORD_BYTES or size % 4:
                raise Damaged(f"is damaged: a block {record_claim(size)}")
            if at + size > wire.size:
                return at
            try:
                self._other_block(kind, wire.data[at + 8 : at + size - 4])
            except struct.error:
                raise Damaged("is damaged: a block is too short for its kind") from None
            at += size

    def _guesses(self, wire: Wire) -> tuple[Array, Array]:
        """Starts and ends of what may be packet blocks."""
        words = np.frombuffer(wire.data, f"{self._order}u4", wire.size // 4)
        at = np.flatnonzero(words[:-1] == _PACKET)
        starts, sizes = 4 * at, words[at + 1].astype(np.int64)
        whole = (sizes >= 16) & (sizes <= MAX_RECORD_BYTES) & (sizes % 4 == 0) & (starts + sizes <= wire.size)
        return starts[whole], (starts + sizes)[whole]

    def _walk(self, wire: Wire, at: int) -> tuple[list[int], int]:
        data, last, unpack = wire.data, wire.size - 12, struct.Struct(f"{self._order}II").unpack_from
        starts: list[int] = []
        while at <= last:
            kind, size = unpack(data, at)
            if kind not in _PACKET_BLOCKS or not 16 <= size <= MAX_RECORD_BYTES or size % 4:
                break
            starts.append(at)
            at += size
        return starts, starts.pop() if at > wire.size else at

    def _other_block(self, kind: int, body: bytes) -> None:
        order = self._order
        if kind == _SECTION:
            self._interfaces = []
        elif kind == _INTERFACE:
            link_type, snap_length = struct.unpack_from(f"{order}H2xI", body)
            options = dict(self._options(body[8:]))
            (resolution,) = struct.unpack("B", options.get(_RESOLUTION, b"\x06"))
            (offset_s,) = struct.unpack(f"{order}q", options.get(_TIME_OFFSET, bytes(8)))
            ticks = (2 if resolution & 0x80 else 10) ** (resolution & 0x7F)
            self._interfaces.append(_Interface(link_type, snap_length, ticks, offset_s))
        elif kind == _STATISTICS:
            (index,) = struct.unpack_from(f"{order}I", body)
            counts = [value for code, value in self._options(body[12:]) if code in (_INTERFACE_DROPS, _KERNEL_DROPS)]
            dropped = sum(struct.unpack(f"{order}Q", value)[0] for value in counts)
            for interface in self._interfaces[index : index + 1]:
                # The counters run from the start of the capture.
                self._facts.dropped += max(0, dropped - interface.dropped)
                interface.dropped = dropped
        elif kind == _SECRETS:
            secret_type, size = struct.unpack_from(f"{order}II", body)
            if secret_type == _TLS_KEY_LOG:
                self._facts.secrets.append(body[8 : 8 + size])
        elif kind in _NUMBERED_BLOCKS:
            self._facts.last_number += 1
        elif kind in _PACKET_BLOCKS:
            raise Damaged("is damaged: a packet block is empty")

    def _options(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        at = 0
        while at + 4 <= len(data):
            code, size = struct.unpack_from(f"{self._order}HH", data, at)
            if not code:
                return
            yield code, data[at + 4 : at + 4 + size]
            at += 4 + size + -size % 4

    def _records(self, wire: Wire, at: Array) -> Iterator[Records]:
        kind, size, word, high, low, captured, length = wire.words(f"{self._order}u4", at, 7)
        simple = kind == _SIMPLE_PACKET
        interface = np.select([simple, kind == _OLD_PACKET], [0, wire.read(f"{self._order}u2", at + 8)], word)
        header = np.where(simple, 12, 28)
        length = np.where(simple, word, length)
        if simple.any() and self._interfaces:
            limit = np.minimum(size - 16, self._interfaces[0].snap_length or MAX_RECORD_BYTES)
            captured = np.where(simple, np.minimum(length, limit), captured)
        wrong = (interface >= len(self._interfaces)) | (captured > size - header - 4)
        count = int(wrong.argmax()) if wrong.any() else len(at)

        ticks = (high << 32 | low).view(np.uint64)
        time_ns, link_type = np.full(len(at), NO_TIME), np.zeros(len(at), np.int64)
        for index in np.unique(interface[:count]).tolist():
            rows = interface == index
            link_type[rows] = self._interfaces[index].link_type
            time_ns[rows] = self._interfaces[index].times(ticks[rows])
        time_ns[simple] = NO_TIME

        number = self._facts.last_number + 1 + np.arange(len(at))
        self._facts.last_number += count
        if count:
            length = np.maximum(length, captured)
            records = Records(wire, number, time_ns, at + header, captured, length, link_type, interface)
            yield records.take(np.arange(len(at)) < count)
        if count < len(at):
            raise Damaged("is damaged: a packet overruns its block or names an unknown interface")
