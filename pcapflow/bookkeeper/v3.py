"""Version 3: one protobuf message a frame."""

from typing import Any

import numpy as np

from pcapflow.bookkeeper.bookkeeper_pb2 import AddRequest, ReadRequest, Request, Response, StatusCode
from pcapflow.bookkeeper.entry import stored_checksum
from pcapflow.columns.frames import Frames
from pcapflow.columns.merged import Merged
from pcapflow.columns.rows import NULL
from pcapflow.columns.slices import Slices
from pcapflow.columns.wire import Array, Wire, mix
from pcapflow.model.bookkeeper_tables import Flag, Operation, Status

# The first bytes of a frame's header, and of the status that follows it in a reply.
HEADER_TAG, STATUS_TAG = 0x0A, 0x10
_HEADER = ("header.operation", "header.txnId")
# Enough of an entry to reach Pulsar's checksum behind any digest and broker entry metadata.
_ENTRY_HEAD = 128
_STATUSES = np.full(1024, Status.UNKNOWN)
_STATUSES[StatusCode.values()] = [Status[name] for name, _ in StatusCode.items()]


def _id_paths(message: Any) -> list[str]:
    parts = [field for field in message.DESCRIPTOR.fields if field.message_type]
    return [
        f"{f.name}.{name}" for f in parts for name in ("ledgerId", "entryId") if name in f.message_type.fields_by_name
    ]


_REQUESTS = Merged(
    Request,
    *_HEADER,
    *_id_paths(Request),
    "header.priority",
    "readRequest.flag",
    "readRequest.timeOut",
    "addRequest.flag",
    "addRequest.body",
)
_REPLIES = Merged(Response, *_HEADER, *_id_paths(Response), "status")


def bodies(frames: Frames) -> Slices:
    """Each frame's message. Of one that was cut, the header and any status: a part of a field would not parse."""
    wire, at = frames.wire, frames.start + 4
    kept = at + 2 + wire.u8(at + 1)
    kept += np.where(wire.u8(kept) == STATUS_TAG, 2 + (wire.u8(kept + 1) > 0x7F), 0)
    end = frames.start + frames.captured
    return Slices(wire, at, np.where(frames.captured == frames.size, end, np.where(kept <= end, kept, at)))


def _common(frames: Frames, found: dict[str, Any]) -> dict[str, Any]:
    def any_of(name: str) -> Array:
        values: Array = np.maximum.reduce([column for path, column in found.items() if path.endswith(name)])
        return values

    operation = found["header.operation"]
    return {
        "version": np.full(len(frames), 3),
        "operation": np.where((operation > 0) & (operation <= max(Operation)), operation, Operation.UNKNOWN),
        "ledger": any_of(".ledgerId"),
        "entry": any_of(".entryId"),
        "key": mix(frames.stream, operation, found["header.txnId"]),
    }


def requests(frames: Frames) -> dict[str, Any]:
    found, _ = _REQUESTS.parse(bodies(frames))
    flags = (
        (found["readRequest.flag"] == ReadRequest.FENCE_LEDGER) * Flag.FENCE.value
        | (found["addRequest.flag"] == AddRequest.RECOVERY_ADD) * Flag.RECOVERY.value
        | (found["header.priority"] > 0) * Flag.HIGH_PRIORITY.value
        | (found["readRequest.timeOut"] != NULL) * Flag.LONG_POLL.value
    )
    heads = Wire(*((body or b"")[:_ENTRY_HEAD].ljust(_ENTRY_HEAD, b"\0") for body in found["addRequest.body"]))
    at = np.arange(len(frames)) * _ENTRY_HEAD
    return _common(frames, found) | {"flags": flags, "checksum": stored_checksum(heads, at, at + _ENTRY_HEAD)}


def replies(frames: Frames) -> dict[str, Any]:
    found, _ = _REPLIES.parse(bodies(frames))
    status = found["status"]
    return _common(frames, found) | {"status": np.where(status < 0, -1, _STATUSES.take(status, mode="clip"))}
