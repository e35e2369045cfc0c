"""Tie each add to the SEND that it stores."""

import pandas as pd

from pcapflow.analysis.pairing import latest
from pcapflow.analysis.requests import ids
from pcapflow.columns.wire import Array
from pcapflow.pipeline.tables import Tables


def send_of(t: Tables, calls: pd.DataFrame) -> Array:
    """For rows of `bookie_calls`, the row of `sends` whose entry they add, or -1."""
    sends = t.sends[t.sends["checksum"].isin(calls["checksum"].dropna())]
    rows = latest(ids(calls["checksum"]), calls["serial"], ids(sends["checksum"]), sends["serial"])
    found: Array = sends.index.append(pd.Index([-1])).to_numpy()[rows]
    return found
