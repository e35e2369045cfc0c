"""Collect the rows of a table compactly, and wrap them as a DataFrame without copying."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from pcapflow.columns.wire import Array
from pcapflow.model.schema import Column, Schema
from pcapflow.model.text import wire_text

if TYPE_CHECKING:
    import pandas as pd

# Stands for null in an integer array. Narrower columns store their own minimum.
NULL = np.iinfo(np.int64).min
# Single rows wait as dicts, which are large, until this many can be packed at once.
_MAX_LOOSE_ROWS = 4096


class _Codes(dict[str | bytes | None, int]):
    """Numbers each distinct text as it is met."""

    def __init__(self) -> None:
        super().__init__({None: -1})
        self.texts: dict[str, int] = {}

    def __missing__(self, key: str | bytes) -> int:
        code = self[key] = self.texts.setdefault(wire_text(key), len(self.texts))
        return code


class _Buffer:
    def __init__(self, column: Column) -> None:
        self._kind = kind = column.dtype
        self._codes = _Codes()
        self._dtype = np.dtype(("int32" if kind == "text" else kind.lower()) if isinstance(kind, str) else "int8")
        self._nullable = isinstance(kind, str) and kind.startswith("Int")
        self._bytes = bytearray()
        self._null: Any = NULL if self._nullable else np.nan if self._dtype.kind == "f" else -1

    def extend(self, values: Any, count: int) -> None:
        if self._kind == "text" and isinstance(values, list):
            values = np.fromiter(map(self._codes.__getitem__, values), np.int32, count)
        elif isinstance(values, list):
            null = 0 if self._kind == "bool" else self._null
            values = [null if value is None else value for value in values]
        elif values is None:
            values = 0 if self._kind == "bool" else self._null
        if self._nullable and self._dtype.itemsize < 8:
            limit = 1 << 8 * self._dtype.itemsize - 1
            values = np.minimum(np.maximum(values, np.int64(-limit)), limit - 1)
        stored = np.empty(count, self._dtype)
        stored[:] = np.asarray(values)
        self._bytes += stored.data

    def view(self) -> Array:
        return np.frombuffer(self._bytes, self._dtype)

    def wrap(self) -> Any:
        import pandas as pd  # Not at the top: `frames` and `follow` never need it.

        values = self.view()
        if not isinstance(self._kind, str):
            return pd.Categorical.from_codes(values, [member.name for member in self._kind])
        if self._kind == "text":
            # Sorted, so that no result depends on the order in which blocks brought the texts.
            texts = pd.Index(list(self._codes.texts), dtype="str")
            return pd.Categorical.from_codes(values, texts).reorder_categories(texts.sort_values())
        if self._nullable:
            null = np.iinfo(self._dtype).min
            # Zeros that are never written take no memory.
            return pd.arrays.IntegerArray(
                values, values == null if values.min(initial=0) == null else np.zeros(len(values), bool)
            )
        return values


class Rows:
    """Rows arrive one at a time or as columns. A column that is left out is null."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._buffers = {column.name: _Buffer(column) for column in schema.columns}
        self._loose: list[dict[str, Any]] = []
        self._count = 0

    def __len__(self) -> int:
        return self._count + len(self._loose)

    def add(self, **row: Any) -> None:
        self._loose.append(row)
        if len(self._loose) >= _MAX_LOOSE_ROWS:
            self._flush()

    def extend(self, **columns: Any) -> None:
        """Each column is an array, a list, or one value for all rows."""
        self._flush()
        self._append(columns, len(columns["serial"]))

    def column(self, name: str) -> Array:
        """A writable view. Drop it before adding rows."""
        self._flush()
        return self._buffers[name].view()

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        self._flush()
        return pd.DataFrame({name: buffer.wrap() for name, buffer in self._buffers.items()}, copy=False)

    def _flush(self) -> None:
        if self._loose:
            rows, self._loose = self._loose, []
            names: Iterable[str] = set().union(*rows)
            self._append({name: [row.get(name) for row in rows] for name in names}, len(rows))

    def _append(self, columns: dict[str, Any], count: int) -> None:
        if unknown := columns.keys() - self._buffers.keys():
            raise KeyError(f"{self.schema.name} has no column {unknown}")
        if count:
            for name, buffer in self._buffers.items():
                buffer.extend(columns.get(name), count)
            self._count += count
