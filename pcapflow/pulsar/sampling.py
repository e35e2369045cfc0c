"""Read the keys inside a sample of delivered batches. Opening every batch would cost more than all other decoding."""

from collections import Counter

import numpy as np

from pcapflow.columns.frames import Frames, Sink
from pcapflow.columns.tree import parse
from pcapflow.columns.wire import Array, mix
from pcapflow.model.limits import MAX_BATCH_BYTES
from pcapflow.model.pulsar_tables import BATCH_KEYS
from pcapflow.model.schema import Flaw
from pcapflow.pulsar.batches import BadPayload, can_open, is_too_large, members
from pcapflow.pulsar.entries import Entries
from pcapflow.pulsar.keys import key_of
from pcapflow.pulsar.pulsar_pb2 import MessageMetadata

# All of a short capture, and enough of a long one for a share to be right within a few percent.
_FIRST_BATCHES = 2000
_THEN_ONE_IN = 32
# Work stays in proportion to the file, whatever its batches claim. Real ones seldom shrink to a hundredth.
_WORK_PER_BYTE = 200
# Reading one member takes about as long as decompressing this many bytes.
_WORK_PER_MEMBER = 200


class BatchSampler:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._opened = 0
        self._work_left = MAX_BATCH_BYTES
        # Streams and ids of the consumers whose subscription is known to ignore keys.
        self.not_keyed: set[tuple[int, int]] = set()

    def sample(self, frames: Frames, entries: Entries, consumer: Array, entry_id: Array, first_row: int) -> None:
        rows = np.flatnonzero((entries.slots > 1) & (frames.captured == frames.size))
        drawn = mix(entry_id[rows]) % _THEN_ONE_IN == 0
        broken = np.zeros(len(frames), bool)
        owners = zip(frames.stream[rows].tolist(), consumer[rows].tolist(), strict=True)
        for row, owner, is_drawn in zip(rows.tolist(), owners, drawn.tolist(), strict=True):
            if owner not in self.not_keyed and (is_drawn or self._opened < _FIRST_BATCHES):
                self._opened += 1
                try:
                    self._open(frames, entries, row, first_row)
                except BadPayload:
                    broken[row] = True
        self._sink.flaw(frames, broken, Flaw.BATCH, "MESSAGE")

    def _open(self, frames: Frames, entries: Entries, row: int, first_row: int) -> None:
        data, parts = frames.wire.data, entries.parts
        metadata = parse(MessageMetadata, data[parts.metadata[row] : parts.payload[row]])
        if metadata is None:
            return
        if is_too_large(metadata):
            self._sink.large_batches[frames.stream.item(row)] += 1
        if not can_open(metadata):
            return
        work = metadata.uncompressed_size + _WORK_PER_MEMBER * metadata.num_messages_in_batch
        self._work_left += _WORK_PER_BYTE * frames.size.item(row)
        if work > self._work_left:
            return
        self._work_left -= work
        batch = frames.where_is(row) | {"delivery": first_row + row, "bucketed": metadata.HasField("entry_hash_min")}
        found = members(metadata, data[parts.payload[row] : parts.end[row]])
        for key, count in Counter(key_of(member) for member, _ in found if not member.compacted_out).items():
            self._sink.rows(BATCH_KEYS).add(**batch, key_hash=key, messages=count)
