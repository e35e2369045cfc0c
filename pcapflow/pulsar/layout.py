"""Where the parts of each frame are: its command, and in a SEND or a MESSAGE the checksum, metadata and payload."""

from dataclasses import dataclass

import google_crc32c
import numpy as np

from pcapflow.columns.checksum import find_checksum
from pcapflow.columns.frames import Frames
from pcapflow.columns.rows import NULL
from pcapflow.columns.slices import Slices
from pcapflow.columns.tree import parse
from pcapflow.columns.wire import Array
from pcapflow.pulsar.pulsar_pb2 import BaseCommand

# A frame opens with its own size and its command's, four bytes each.
COMMAND_AT = 8
# The tag of a command's type, and a type under 128, as one 16-bit number.
_TYPE_TAG, _TYPE_BITS = 0x0800, 0x7F


def command_ends(frames: Frames) -> Array:
    """Beyond what was captured, where the command is cut."""
    ends: Array = frames.start + COMMAND_AT + frames.wire.u32(frames.start + 4)
    return ends


def has_whole_command(frames: Frames) -> Array:
    whole: Array = command_ends(frames) <= frames.start + frames.captured
    return whole


def command_bytes(frames: Frames) -> Slices:
    ends = np.minimum(command_ends(frames), frames.start + frames.captured)
    return Slices(frames.wire, frames.start + COMMAND_AT, ends)


def command_types(frames: Frames) -> Array:
    """0 where the capture cut a frame before its type, or it has none."""
    opening = frames.wire.u16(frames.start + COMMAND_AT)
    type_first = (opening | _TYPE_BITS == _TYPE_TAG | _TYPE_BITS) & (frames.captured >= COMMAND_AT + 2)
    types = np.where(type_first, opening & _TYPE_BITS, 0)
    # Any field order is legal, though no client puts the type last.
    odd = np.flatnonzero(types == 0)
    for row, data in zip(odd.tolist(), command_bytes(frames.take(odd)), strict=True):
        if (command := parse(BaseCommand, data)) is not None and command.HasField("type"):
            types[row] = command.type
    return types


@dataclass
class Layout:
    """Where the parts of each entry are. `whole_metadata` is false where the capture or the frame ends too soon."""

    broker_metadata: Array  # NULL where there is none
    checksum: Array  # its value; NULL where there is none
    metadata: Array
    payload: Array
    end: Array
    whole_metadata: Array


def layout(frames: Frames) -> Layout:
    wire, end = frames.wire, frames.start + frames.captured
    broker_metadata, checksum, at = find_checksum(wire, command_ends(frames), end)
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
