"""The hash that the broker routes a Key_Shared entry by."""

import base64
from typing import Any

import mmh3
import numpy as np

from pcapflow.columns.rows import NULL
from pcapflow.columns.wire import Array

_NO_SIGN = 0x7FFFFFFF


def key_hash(ordering_key: bytes | None, partition_key: str | bytes | None, encoded: bool) -> int | None:
    """None without a key. `encoded` says that the partition key is in base64."""
    key = partition_key if ordering_key is None else ordering_key
    if key is None:
        return None
    if encoded and ordering_key is None:
        try:
            key = base64.b64decode(key)
        except ValueError:
            return None
    return mmh3.hash(key) & _NO_SIGN


def key_hashes(ordering_keys: list[Any], partition_keys: list[Any], encoded: Array) -> Array:
    """`key_hash` for many entries, with NULL for None."""
    if ordering_keys.count(None) == len(ordering_keys) and not encoded.any():
        hashes = [NULL if key is None else mmh3.hash(key) & _NO_SIGN for key in partition_keys]
    else:
        hashes = [NULL if h is None else h for h in map(key_hash, ordering_keys, partition_keys, encoded.tolist())]
    return np.array(hashes, np.int64)


def key_of(metadata: Any) -> int | None:
    """`key_hash` of an entry's or a member's metadata."""
    ordering = metadata.ordering_key if metadata.HasField("ordering_key") else None
    partition = metadata.partition_key if metadata.HasField("partition_key") else None
    return key_hash(ordering, partition, metadata.partition_key_b64_encoded)
