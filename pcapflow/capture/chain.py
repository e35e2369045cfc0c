"""Pass a row of records in one step. A loop would have to go from each record's size to the next one's place."""

import numpy as np

from pcapflow.columns.wire import Array


def chain(at: int, starts: Array, ends: Array) -> tuple[Array, int]:
    """The records that follow one another from `at` on, and where the last ends.

    `starts`, in order, are guesses, and `ends` say where each would end. A wrong or missing guess can only end the
    chain early, and the caller's loop goes on from there.
    """
    following = np.searchsorted(starts, np.append(ends, at))
    following = following[np.append(starts, -1)[following] == np.append(ends, at)]
    reached = np.bincount(following, minlength=len(starts)) > 0
    starts, ends = starts[reached], np.append(at, ends[reached])
    count = int(np.argmax(np.append(starts != ends[:-1], True)))
    return starts[:count], ends.item(count)
