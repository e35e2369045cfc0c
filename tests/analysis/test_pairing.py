import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcapflow.analysis import pairing
from pcapflow.analysis.pairing import latest, pair

EVENTS = st.lists(st.tuples(st.booleans(), st.integers(-3, 3)), max_size=30)
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


def columns(events, kind):
    rows = [(key, serial) for serial, (is_request, key) in enumerate(events) if is_request == kind]
    return np.array(rows, np.int64).reshape(-1, 2).T


@seeded
@given(EVENTS)
def test_a_reply_answers_the_oldest_open_request(events):
    keys, wanted, reply = [], [], 0
    for is_request, key in events:
        if is_request:
            keys.append(key)
            wanted.append(-1)
        else:
            if waiting := [row for row, own in enumerate(keys) if own == key and wanted[row] < 0]:
                wanted[waiting[0]] = reply
            reply += 1
    assert pair(*columns(events, True), *columns(events, False)).tolist() == wanted


@seeded
@given(EVENTS)
def test_latest_finds_the_last_earlier_row(events):
    ours, theirs = columns(events, True), columns(events, False)
    wanted = [max((r for r, (k, s) in enumerate(theirs.T) if k == key and s <= at), default=-1) for key, at in ours.T]
    assert latest(*ours, *theirs).tolist() == wanted


@pytest.mark.parametrize("match", [pair, latest])
def test_a_large_table_matched_in_parts_gives_the_same(match, monkeypatch):
    random = np.random.default_rng(7)
    events = list(zip(random.random(2000) < 0.5, random.integers(-300, 300, 2000), strict=True))
    whole = match(*columns(events, True), *columns(events, False))
    monkeypatch.setattr(pairing, "_ROWS_AT_ONCE", 100)
    assert match(*columns(events, True), *columns(events, False)).tolist() == whole.tolist()
