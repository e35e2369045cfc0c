"""Requests that waited long, for as far as the capture can vouch."""

import numpy as np
import pandas as pd

from pcapflow.analysis.quality import seen_whole, sight, watched_until, while_starting
from pcapflow.analysis.requests import ids
from pcapflow.analysis.slices import SameRows, whole
from pcapflow.model.arrays import Array
from pcapflow.model.schema import WRITTEN_OFF
from pcapflow.pipeline.tables import Tables


def long_waits(t: Tables, asked: pd.DataFrame, least_s: float) -> pd.DataFrame:
    """Those of `asked` with `end_ns` (the reply, the connection's close or the capture's end) that long after them."""
    own = asked[~(asked["wait_s"].to_numpy() < least_s)]
    if own.empty:
        return own.assign(end_ns=np.empty(0, np.int64))
    streams, sent_ns, answered = own["stream"].to_numpy(), own["time_ns"].to_numpy(), own["wait_s"].notna().to_numpy()
    closed_ns = ids(t.connections["closed_ns"])[streams]
    watched_ns = watched_until(t, sent_ns)
    end_ns = np.where(
        answered,
        sent_ns + (own["wait_s"].fillna(0).to_numpy() * 1e9).astype(np.int64),
        np.where(closed_ns < 0, watched_ns, np.minimum(closed_ns, watched_ns)),
    )
    return with_known_fate(t, own.assign(end_ns=end_ns)[end_ns - sent_ns >= least_s * 1e9])


def with_known_fate(t: Tables, asked: SameRows) -> SameRows:
    """Those that were answered, were never delivered, or were awaited on a connection that was captured whole."""
    streams, wait_s, tcp_ack_s = (np.asarray(asked[name]) for name in ("stream", "wait_s", "tcp_ack_s"))
    undelivered = np.isnan(tcp_ack_s) & ~whole(t, sight)[streams]["one_way"]
    known: Array = ~np.isnan(wait_s) | undelivered | (seen_whole(t, asked) & ~while_starting(t, asked))
    known &= np.asarray(asked["reply"]) != WRITTEN_OFF
    return asked[known]
