"""Which rows the user's selection keeps. Apply it last, to rows that are already paired and named."""

from typing import Any

import numpy as np
import pandas as pd

from pcapflow.columns.wire import Array
from pcapflow.pipeline.tables import Tables


def selected(t: Tables, table: pd.DataFrame, topics: Any = None) -> Array:
    """A mask for a table with `time_ns` and `stream`. `topics` holds each row's topic, where rows have one."""
    wanted, times = t.selection, table["time_ns"].to_numpy()
    keep = (times >= (wanted.since_ns or 0)) & (times <= (wanted.until_ns or np.iinfo(np.int64).max))
    if wanted.hosts:
        c = t.connections
        keep &= (c["client_host"].isin(wanted.hosts) | c["server_host"].isin(wanted.hosts)).to_numpy()[table["stream"]]
    if wanted.topics and topics is not None:
        keep &= pd.Series(topics).isin(wanted.topics).to_numpy()
    mask: Array = keep
    return mask
