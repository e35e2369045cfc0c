"""Small tools for NumPy's arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def mix(*columns: Any) -> Array:
    """One 64-bit key for each row of several integer columns. Ten million rows collide once in 370,000 captures."""
    key = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        np.add(key, np.asarray(column), out=key, dtype=np.uint64, casting="unsafe")
        key *= np.uint64(0x9E3779B97F4A7C15)
        key ^= key >> np.uint64(29)
        key *= np.uint64(0xBF58476D1CE4E5B9)
        key ^= key >> np.uint64(32)
    return key.view(np.int64)


def changes(values: Array) -> Array:
    """True where a value differs from the one before it, and at the first."""
    differs = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=differs[1:])
    return differs
