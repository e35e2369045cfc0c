"""An entry as a bookie stores it: ledger, entry id, last confirmed, running length, digest, payload."""

import numpy as np

from pcapflow.columns.checksum import find_checksum
from pcapflow.columns.rows import NULL
from pcapflow.columns.wire import Array, Wire

ENTRY_HEADER = 32
# The digest's type is not on the wire: CRC32C (Pulsar's default), CRC32, MAC, none.
DIGEST_SIZES = (4, 8, 20, 0)


def stored_checksum(wire: Wire, entry: Array, end: Array) -> Array:
    """The checksum of the Pulsar SEND that each entry holds. NULL for cursors, schemas and entries cut short."""
    checksum = np.full(len(entry), NULL)
    rows = np.flatnonzero(entry + ENTRY_HEADER < end)
    for digest in DIGEST_SIZES:
        if len(rows):
            checksum[rows] = find_checksum(wire, entry[rows] + ENTRY_HEADER + digest, end[rows])[1]
            rows = rows[checksum[rows] == NULL]
    return checksum
