"""Byte strings, as the slices of one buffer."""

import numpy as np

from pcapflow.columns.slices import Slices
from pcapflow.columns.wire import Wire


def sliced(parts):
    sizes = np.array([len(part) for part in parts], np.int64)
    return Slices(Wire(*parts), np.cumsum(sizes) - sizes, np.cumsum(sizes))
