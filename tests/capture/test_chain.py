"""Guessing where records start may stop early, but never finds a wrong one."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pcapflow.capture.chain import chain


def chained(at, guesses):
    starts, ends = np.array(sorted(guesses.items()), np.int64).reshape(-1, 2).T
    found, end = chain(at, starts, ends)
    return found.tolist(), end


def test_a_payload_that_looks_like_a_record_is_passed_over():
    assert chained(0, {0: 10, 4: 13, 10: 30, 30: 35}) == ([0, 10, 30], 35)


def test_it_stops_at_a_record_that_was_not_guessed():
    assert chained(0, {0: 10, 30: 35, 35: 40}) == ([0], 10)
    assert chained(3, {}) == ([], 3)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.dictionaries(st.integers(0, 12), st.integers(1, 4)))
def test_it_gives_the_start_of_what_a_loop_gives(sizes):
    found, end = chained(0, {start: start + size for start, size in sizes.items()})
    walked = [0]
    while walked[-1] in sizes:
        walked.append(walked[-1] + sizes[walked[-1]])
    assert [*found, end] == walked[: len(found) + 1]
