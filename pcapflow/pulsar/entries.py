"""The part of a SEND or a MESSAGE that is stored: checksum, metadata and payload."""

import base64
import binascii
import re
from dataclasses import dataclass
from typing import Any

import google_crc32c
import mmh3
import numpy as np

from pcapflow.columns.checksum import find_checksum
from pcapflow.columns.frames import Frames
from pcapflow.columns.merged import Merged, or_else
from pcapflow.columns.rows import NULL
from pcapflow.columns.slices import Slices
from pcapflow.columns.wire import Array
from pcapflow.model.schema import Flaw
from pcapflow.model.text import wire_text
from pcapflow.pulsar.pulsar_pb2 import MessageMetadata

_SOURCE_POSITION = "__MSG_PROP_REPL_SOURCE_POSITION"
_METADATA = Merged(
    MessageMetadata,
    "producer_name",
    "sequence_id",
    "publish_time",
    "partition_key",
    "partition_key_b64_encoded",
    "ordering_key",
    "compression",
    "num_messages_in_batch",
    "num_chunks_from_msg",
    "chunk_id",
    "deliver_at_time",
    "replicated_from",
)


@dataclass
class Layout:
    """Where each frame's parts are. `whole_metadata` is false where the capture or the frame ends too soon."""

    broker_metadata: Array  # NULL where there is none
    checksum: Array  # its value; NULL where there is none
    metadata: Array
    payload: Array
    end: Array
    whole_metadata: Array


def layout(frames: Frames) -> Layout:
    wire, end = frames.wire, frames.start + frames.captured
    broker_metadata, checksum, at = find_checksum(wire, frames.start + 8 + wire.u32(frames.start + 4), end)
    metadata = at + 4
    payload = metadata + wire.u32(metadata - 4)
    return Layout(broker_metadata, checksum, metadata, payload, end, payload <= end)


def wrong_checksums(frames: Frames, parts: Layout) -> Array:
    rows = np.flatnonzero((parts.checksum != NULL) & (frames.captured == frames.size))
    covered = Slices(frames.wire, parts.metadata[rows] - 4, parts.end[rows])
    wrong = np.zeros(len(frames), bool)
    wrong[rows] = (
        np.fromiter(map(google_crc32c.value, covered), np.int64, len(rows)) != parts.checksum[rows] & 0xFFFFFFFF
    )
    return wrong


def key_hash(ordering_key: bytes | None, partition_key: str | bytes | None, encoded: bool) -> int | None:
    """The hash that the broker routes a Key_Shared entry by."""
    key = partition_key if ordering_key is None else ordering_key
    if key is None:
        return None
    if encoded and ordering_key is None:
        try:
            key = base64.b64decode(key)
        except (binascii.Error, ValueError):
            return None
    return mmh3.hash(key) & 0x7FFFFFFF


def source_position(metadata: Any) -> tuple[int | None, int | None]:
    """The ledger and entry that a replicated entry has in the cluster it came from."""
    for pair in metadata.properties if metadata is not None else ():
        if pair.key == _SOURCE_POSITION and (
            match := re.fullmatch(r"([0-9]{1,18}):([0-9]{1,18})", wire_text(pair.value))
        ):
            return int(match[1]), int(match[2])
    return None, None


@dataclass
class Entries:
    parts: Layout
    metadata: dict[str, Any]
    columns: dict[str, Any]  # those that `sends` and `deliveries` share
    slots: Array  # what each entry counts against permits; NULL if unknown
    flaws: dict[Flaw, Array]


def read_entries(frames: Frames) -> Entries:
    parts = layout(frames)
    present = parts.whole_metadata
    found, parsed = _METADATA.parse(
        Slices(frames.wire, parts.metadata, np.where(present, parts.payload, parts.metadata))
    )
    known = present & parsed
    batch, chunks = found["num_messages_in_batch"], found["num_chunks_from_msg"]
    slots = np.where(known, np.maximum(or_else(batch, 1), 0), NULL)
    chunk = np.where(chunks > 1, or_else(found["chunk_id"], 0), NULL)
    columns = {
        "size": frames.size,
        "messages": np.where(chunks > 1, chunk == chunks - 1, slots),
        "batched": batch != NULL,
        "chunk": chunk,
        "key_hash": _key_hashes(found),
        "checksum": parts.checksum,
        "origin": found["producer_name"],
        "publish_ms": found["publish_time"],
        "delayed": found["deliver_at_time"] > 0,
    }
    flaws = {
        Flaw.CHECKSUM: wrong_checksums(frames, parts),
        Flaw.LENGTH: ~present & (frames.captured == frames.size),
        Flaw.UNPARSABLE: present & ~parsed,
        Flaw.MISSING_FIELD: known & ((found["sequence_id"] == NULL) | (found["publish_time"] == NULL)),
    }
    return Entries(parts, found, columns, slots, flaws)


def _key_hashes(found: dict[str, Any]) -> Array:
    ordering, partition, encoded = found["ordering_key"], found["partition_key"], found["partition_key_b64_encoded"] > 0
    if ordering.count(None) == len(ordering) and not encoded.any():
        hashes = [NULL if key is None else mmh3.hash(key) & 0x7FFFFFFF for key in partition]
    else:
        hashes = [NULL if h is None else h for h in map(key_hash, ordering, partition, encoded.tolist())]
    return np.array(hashes, np.int64)
