"""The signs that a consumer's application is running, and the pauses between them."""

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.fates import fates
from pcapflow.analysis.groups import members
from pcapflow.analysis.peers import by_session
from pcapflow.analysis.sessions import acks, flows
from pcapflow.analysis.spans import NEVER, Axis
from pcapflow.columns.wire import Array, changes
from pcapflow.pipeline.tables import Tables


@derived
def signs(t: Tables) -> Array:
    """The places on the members' `Axis` of every FLOW, ACK and request for redelivery, in order."""
    axis = Axis(t.start_ns)
    places = np.sort(
        np.concatenate([axis.place(by_session(t, x, "member"), x["time_ns"]) for x in (flows(t), acks(t))])
    )
    return places[changes(places)]


def pauses(t: Tables) -> pd.DataFrame:
    """One row for each time that a member had work and gave no sign. `resumed` if a sign ended it."""
    axis = Axis(t.start_ns)
    ends = axis.place(members(t).index, members(t)["end_ns"])
    start, end, signed = _busy_between(t, np.sort(np.concatenate(([-1], signs(t), ends))))
    member = axis.owner(start)
    columns = {
        "member": member,
        "start_ns": axis.time_ns(start),
        "end_ns": axis.time_ns(end),
        "seconds": (end - start) / 1e6,
        "resumed": signed & (end != ends[member]),
    }
    return pd.DataFrame(columns, copy=False)


def _busy_between(t: Tables, bounds: Array) -> tuple[Array, Array, Array]:
    """Where work begins and ends between each bound and the next, and whether it lasts until that one."""
    axis, f = Axis(t.start_ns), fates(t)
    starts = axis.place(f["member"], f["time_ns"])
    order = np.argsort(starts, kind="stable")
    starts = np.append(starts[order], NEVER)
    busy_until = np.maximum.accumulate(np.append(-1, axis.place(f["member"], f["done_ns"])[order]))
    # It starts at the sign before it if work was at hand then, or else at the next delivery.
    arrived = np.searchsorted(starts, bounds[:-1], side="right")
    start = np.where(busy_until[arrived] > bounds[:-1], bounds[:-1], starts[arrived])
    end = np.minimum(bounds[1:], busy_until[np.searchsorted(starts, bounds[1:])])
    real = start < end
    return start[real], end[real], (end == bounds[1:])[real]
