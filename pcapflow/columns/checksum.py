"""Find the checksum that opens a Pulsar entry. A SEND, a MESSAGE and a bookie's add all hold it, which ties them."""

import numpy as np

from pcapflow.columns.rows import NULL
from pcapflow.columns.wire import Array, Wire

_CHECKSUM_MAGIC, _BROKER_METADATA_MAGIC = 0x0E01, 0x0E02


def find_checksum(wire: Wire, at: Array, end: Array) -> tuple[Array, Array, Array]:
    """Where broker entry metadata starts, the checksum as a signed number (each NULL if absent), and what follows."""
    stamped = (wire.u16(at) == _BROKER_METADATA_MAGIC) & (at + 6 <= end)
    broker_metadata = np.where(stamped, at + 6, NULL)
    at = at + np.where(stamped, 6 + wire.u32(at + 2), 0)
    summed = (wire.u16(at) == _CHECKSUM_MAGIC) & (at + 6 <= end)
    return broker_metadata, np.where(summed, wire.read(">i4", at + 2), NULL), at + 6 * summed
