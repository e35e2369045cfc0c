"""Records held column by column."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from pcapflow.columns.wire import Array


@dataclass
class Batch:
    """A dataclass whose array fields all have one element a row. Its other fields are shared by the rows."""

    def _arrays(self) -> dict[str, Array]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def __len__(self) -> int:
        return len(next(iter(self._arrays().values())))

    def take(self, rows: Array) -> Self:
        """The rows that a mask or a list of positions picks."""
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        return replace(self, **{name: array[rows] for name, array in self._arrays().items()})

    def followed_by(self, other: Self) -> Self:
        theirs = other._arrays()
        return replace(other, **{name: np.concatenate((ours, theirs[name])) for name, ours in self._arrays().items()})
