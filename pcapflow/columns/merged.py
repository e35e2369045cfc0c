"""Parse many protobuf messages of one type with a single call, into columns.

Concatenated messages parse as one. Under a descriptor whose scalars are `repeated`, each field then comes out as a
list with an element from every message that has it. A marker after each message puts a known value into every list,
which shows whose element is whose.
"""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from pcapflow.columns.rows import NULL
from pcapflow.columns.slices import Slices
from pcapflow.columns.wire import Array

_MARK = -0x5CA1AB1E0DDBA115
_TEXT_MARK = b"\xff\x00\x5c\xa1\xab\x1e"
_TEXT_TYPES = (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES)
_Field = descriptor_pb2.FieldDescriptorProto
# All numbers are read in 64 bits. protobuf cuts a wider value down to its field's type.
_NARROW = {_Field.TYPE_INT32: "i4", _Field.TYPE_ENUM: "i4", _Field.TYPE_UINT32: "u4", _Field.TYPE_BOOL: "?"}


class Merged:
    """Reads the varint and text fields at dotted `paths`. Where a field repeats, the last value counts."""

    def __init__(self, message: type[Message], *paths: str) -> None:
        file = descriptor_pb2.FileDescriptorProto(name="merged.proto")
        types = {"Root": file.message_type.add(name="Root")}
        self._is_text: dict[str, bool] = {}
        self._narrow: dict[str, str | None] = {}
        for path in paths:
            parent, real = "Root", message.DESCRIPTOR
            for name in path.split("."):
                field: Any = real.fields_by_name[name]
                child = f"{parent}_{name}"
                if not field.message_type:
                    self._is_text[path] = field.type in _TEXT_TYPES
                    self._narrow[path] = _NARROW.get(field.type)
                    kind = _Field.TYPE_BYTES if self._is_text[path] else _Field.TYPE_INT64
                    types[parent].field.add(name=name, number=field.number, type=kind, label=_Field.LABEL_REPEATED)
                elif child not in types:
                    types[child] = file.message_type.add(name=child)
                    types[parent].field.add(name=name, number=field.number, type=_Field.TYPE_MESSAGE, type_name=child)
                parent, real = child, field.message_type
        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        self._class = message_factory.GetMessageClass(pool.FindMessageTypeByName("Root"))
        marker = self._class()
        for path, is_text in self._is_text.items():
            _at(marker, path).append(_TEXT_MARK if is_text else _MARK)
        self._marker = marker.SerializeToString()

    def parse(self, messages: Slices) -> tuple[dict[str, Any], Array]:
        """A column for each path, and which messages parsed. An absent number is NULL; absent text is None."""
        if (columns := self._columns(messages.joined(self._marker), len(messages))) is not None:
            return columns, np.ones(len(messages), bool)
        good = np.array(self._sift(list(messages)))
        # Each of the rest is sound alone and beside its neighbours, so together they are too.
        columns = self._attempt([message if ok else b"" for message, ok in zip(messages, good, strict=True)])
        if columns is None:
            columns, good = self._attempt([b""] * len(messages)), good & False
        assert columns is not None
        return columns, good

    def _sift(self, messages: list[bytes]) -> list[bool]:
        if self._attempt(messages) is not None:
            return [True] * len(messages)
        if len(messages) == 1:
            return [False]
        middle = len(messages) // 2
        return self._sift(messages[:middle]) + self._sift(messages[middle:])

    def _attempt(self, messages: list[bytes]) -> dict[str, Any] | None:
        return self._columns(self._marker.join([*messages, b""]), len(messages))

    def _columns(self, joined: bytes, count: int) -> dict[str, Any] | None:
        try:
            merged = self._class.FromString(joined)
        except DecodeError:
            return None
        columns = {}
        for path, is_text in self._is_text.items():
            field = _at(merged, path)
            column = _texts(field, count) if is_text else _numbers(field, count, self._narrow[path])
            if column is None:
                return None
            columns[path] = column
        return columns


def _at(message: Any, path: str) -> Any:
    for name in path.split("."):
        message = getattr(message, name)
    return message


def _numbers(field: Any, count: int, narrow: str | None) -> Array | None:
    values = np.asarray(field, np.int64)
    marks = np.flatnonzero(values == _MARK)
    if len(marks) != count:
        return None
    if len(values) == count:
        return np.full(count, NULL)
    # Before the first marker, index -1 is the last marker.
    column = values[marks - 1]
    absent = column == _MARK
    if narrow:
        column[:] = column.astype(narrow)
    column[absent] = NULL
    return column


def _texts(field: Any, count: int) -> list[bytes | None] | None:
    values: list[bytes | None] = field[:]
    if values.count(_TEXT_MARK) != count:
        return None
    if len(values) == count:
        return [None] * count
    if values[1::2].count(_TEXT_MARK) == count and len(values) == 2 * count:
        return values[::2]
    pairs = zip([_TEXT_MARK, *values], values, strict=False)
    return [None if before == _TEXT_MARK else before for before, value in pairs if value == _TEXT_MARK]


def or_else(column: Array, default: Any) -> Array:
    return np.where(column == NULL, default, column)
