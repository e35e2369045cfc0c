"""Read the metadata of a block's SENDs or MESSAGEs into columns."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from pcapflow.columns.frames import Frames
from pcapflow.columns.merged import Merged, or_else
from pcapflow.columns.rows import NULL
from pcapflow.columns.slices import Slices
from pcapflow.columns.wire import Array
from pcapflow.model.schema import Flaw
from pcapflow.model.text import wire_text
from pcapflow.pulsar.keys import key_hashes
from pcapflow.pulsar.layout import Layout, layout, wrong_checksums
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
        "key_hash": key_hashes(found["ordering_key"], found["partition_key"], found["partition_key_b64_encoded"] > 0),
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
