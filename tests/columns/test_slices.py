"""Joining slices in bulk gives what joining each would."""

import numpy as np
import pytest

from pcapflow.columns.slices import Slices
from pcapflow.columns.wire import Wire


@pytest.mark.parametrize("terminator", [b"", b"\0", b"\xffend\0"])
@pytest.mark.parametrize(("count", "longest"), [(0, 1), (3, 9), (500, 1), (500, 9), (500, 2000), (500, 9000)])
def test_slices_of_any_size_are_joined_in_order(count, longest, terminator):
    random = np.random.default_rng(count + longest)
    wire = Wire(random.bytes(20_000))
    # Some are empty or backwards, and some reach past the end.
    start = random.integers(0, 20_100, count)
    end = np.maximum(start + random.integers(-2, longest, count), 0)
    expected = b"".join(wire.data[a:b] + terminator for a, b in zip(start, end, strict=True))
    assert Slices(wire, start, end).joined(terminator) == expected
