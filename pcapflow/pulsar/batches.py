"""Open a batch: undo its compression, and read its members' metadata."""

import zlib
from typing import Any

import cramjam

from pcapflow.columns.tree import parse
from pcapflow.model.limits import MAX_BATCH_BYTES, MAX_BATCH_MESSAGES
from pcapflow.model.pulsar_tables import Codec
from pcapflow.pulsar.commands import has_newer_value
from pcapflow.pulsar.pulsar_pb2 import SingleMessageMetadata

# No codec here does better, so a larger claim is false and is not worth the memory. zstd's runs come closest.
_MAX_RATIO = 50_000


class BadPayload(Exception):
    """The payload is not what its metadata says."""


def is_too_large(metadata: Any) -> bool:
    return bool(metadata.uncompressed_size > MAX_BATCH_BYTES or metadata.num_messages_in_batch > MAX_BATCH_MESSAGES)


def can_open(metadata: Any) -> bool:
    return (
        not metadata.encryption_keys
        and not is_too_large(metadata)
        and not has_newer_value(metadata, metadata.DESCRIPTOR.fields_by_name["compression"])
    )


def decompress(metadata: Any, payload: bytes) -> bytes:
    """For payloads that `can_open` allows."""
    size: int = metadata.uncompressed_size
    if metadata.compression == Codec.NONE:
        return payload
    if size > _MAX_RATIO * len(payload):
        raise BadPayload
    try:
        if metadata.compression == Codec.ZLIB:
            # Java only flushes its stream and never ends it, which `zlib.decompress` refuses.
            data = zlib.decompressobj().decompress(payload, size + 1)
        else:
            buffer = bytearray(size)
            data = bytes(buffer[: _decompress_into(metadata.compression, payload, buffer)])
    except (zlib.error, cramjam.DecompressionError, OSError):
        raise BadPayload from None
    if len(data) != size:
        raise BadPayload
    return data


def _decompress_into(codec: int, payload: bytes, buffer: bytearray) -> int:
    if codec == Codec.LZ4:
        return int(cramjam.lz4.decompress_block_into(payload, buffer, output_len=len(buffer)))
    if codec == Codec.SNAPPY:
        return int(cramjam.snappy.decompress_raw_into(payload, buffer))
    return int(cramjam.zstd.decompress_into(payload, buffer))


def members(metadata: Any, payload: bytes) -> list[tuple[Any, bytes]]:
    """Each member's `SingleMessageMetadata` and payload."""
    data, at, found = decompress(metadata, payload), 0, []
    for _ in range(metadata.num_messages_in_batch):
        body = at + 4 + int.from_bytes(data[at : at + 4])
        member = parse(SingleMessageMetadata, data[at + 4 : body])
        if member is None or not member.IsInitialized() or not 0 <= member.payload_size <= len(data) - body:
            raise BadPayload
        at = body + member.payload_size
        found.append((member, data[body:at]))
    return found
