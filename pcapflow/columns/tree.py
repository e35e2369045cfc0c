"""Parse a protobuf message, and turn it into plain values with its secrets hidden."""

import math
from typing import Any

from google.protobuf.message import DecodeError

from pcapflow.model.frame import Fields
from pcapflow.model.secrets import stand_in
from pcapflow.model.text import wire_text, without_tokens


def parse(message: Any, data: bytes) -> Any:
    """The message, or None if the bytes are not one."""
    try:
        return message.FromString(data)
    except DecodeError:
        return None


def signed(value: int) -> int:
    """-1 also travels in unsigned fields."""
    return value - (1 << 64) if value >> 63 > 0 else value


def tree(message: Any) -> Fields:
    """Fields that the schema lacks can hold anything, so they are left out."""
    found: Fields = {}
    for field, value in message.ListFields():
        if field.is_repeated:
            hidden = stand_in(message.DESCRIPTOR.name, field.name, len(value), "item")
            found[field.name] = hidden or [_plain(field, item) for item in value]
        elif isinstance(value, str | bytes):
            found[field.name] = stand_in(message.DESCRIPTOR.name, field.name, len(value)) or _plain(field, value)
        else:
            found[field.name] = _plain(field, value)
    return found


def _plain(field: Any, value: Any) -> Any:
    if field.message_type:
        return tree(value)
    if field.enum_type:
        return field.enum_type.values_by_number[value].name
    if isinstance(value, int):
        return signed(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value.hex() if field.type == field.TYPE_BYTES else without_tokens(wire_text(value))
