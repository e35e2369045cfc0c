"""Every field of one frame, by the names that version 3's schema gives them."""

import struct

from pcapflow.model.frame import Fields
from pcapflow.model.secrets import secret_text
from pcapflow.protocols.bookkeeper import v2
from pcapflow.protocols.bookkeeper.bookkeeper_pb2 import AuthMessage, Request, Response
from pcapflow.protocols.bookkeeper.entry import ENTRY_HEADER
from pcapflow.protocols.tree import parse, tree

# The fixed fields after the header, by opcode and whether it is a request.
_IDS = ("ledgerId", "entryId")
_LAYOUTS = {
    (v2.ADD, True): (f">{v2.MASTER_KEY}s4q", ("masterKey", *_IDS, "lac", "ledgerLength")),
    (v2.ADD, False): (">iqq", ("rc", *_IDS)),
    (v2.READ, True): (">qq", _IDS),
    (v2.READ, False): (">iqq", ("rc", *_IDS)),
    (v2.BATCH_READ, True): (">qqqiq", (*_IDS, "requestId", "maxCount", "maxBytes")),
    (v2.BATCH_READ, False): (">iqqq", ("rc", *_IDS, "requestId")),
}


def v2_fields(is_request: bool, body: bytes, reveal: bool) -> Fields:
    opcode = body[1]
    found: Fields = {"opcode": opcode, "flags": int.from_bytes(body[2:4])}
    if opcode == v2.AUTH:
        message = parse(AuthMessage, body[4:])
        return found if message is None else found | tree(message, reveal)
    layout, names = _LAYOUTS[opcode, is_request]
    if (rest := len(body) - 4 - struct.calcsize(layout)) < 0:
        return found
    found |= zip(names, struct.unpack_from(layout, body, 4), strict=True)
    if is_request and (opcode == v2.ADD or rest):
        found["masterKey"] = secret_text("", "masterKey", found.get("masterKey") or body[-rest:], reveal)
    if opcode == v2.ADD and is_request:
        found["body"] = secret_text("", "body", body[-ENTRY_HEADER - rest :], reveal)
    elif rest and not is_request:
        found["body"] = secret_text("", "body", body[-rest:], reveal)
    return found


def v3_fields(is_request: bool, body: bytes, reveal: bool) -> Fields:
    message = parse(Request if is_request else Response, body)
    return {} if message is None else tree(message, reveal)
