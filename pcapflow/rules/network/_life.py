"""Whether a path still worked after trouble on it."""

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.paths import paths
from pcapflow.analysis.requests import ids
from pcapflow.columns.wire import Array
from pcapflow.pipeline.tables import Tables


@derived
def _streams_by_path(t: Tables) -> dict[int, Array]:
    return dict(paths(t).groupby("path").indices)


def streams_on_the_path(t: Tables, table: pd.DataFrame) -> Array:
    """By index, since a fault on a thousand paths asks for each."""
    own = (_streams_by_path(t)[path] for path in table["path"].unique())
    return np.sort(np.concatenate([np.empty(0, np.int64), *own]))


@derived
def both_spoke_ns(t: Tables) -> Array:
    """For each stream, the last time that both ends were still heard."""
    last_ns: Array = np.minimum(ids(t.connections["client_last_ns"]), ids(t.connections["server_last_ns"]))
    return last_ns


def living_streams(t: Tables, table: pd.DataFrame) -> Array:
    """The path's streams on which both ends still spoke after the first of these rows."""
    streams = streams_on_the_path(t, table)
    living: Array = streams[both_spoke_ns(t)[streams] > table["time_ns"].min()]
    return living


def signs_of_life(t: Tables, table: pd.DataFrame) -> pd.DataFrame:
    return t.connections.take(living_streams(t, table))
