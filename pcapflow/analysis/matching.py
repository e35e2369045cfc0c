"""Recognise one connection in captures taken at two points."""

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.requests import ids
from pcapflow.columns.wire import Array
from pcapflow.pipeline.tables import Tables
from pcapflow.tcp.half import distance


@derived
def counterparts(t: Tables, other: Tables) -> Array:
    """For each stream of `t`, the same connection's stream in `other`, or -1. Clocks play no part."""
    ours, theirs = _identities(t), _identities(other)
    # A NAT changes addresses and ports, and leaves sequence numbers alone. Some firewalls do the reverse.
    numbered = ours.merge(theirs, on=["client_seq", "server_seq"], suffixes=("", "_there"))
    named = ours.merge(theirs, on=["client", "server"], suffixes=("", "_there"))
    apart = np.abs(distance(named["client_seq"].to_numpy(), named["client_seq_there"].to_numpy()))
    named = named.iloc[np.argsort(apart, kind="stable")]
    exact = numbered[
        (numbered["client"] == numbered["client_there"]) & (numbered["server"] == numbered["server_there"])
    ]
    pairs = pd.concat([pairs[["stream", "stream_there"]] for pairs in (exact, named, numbered)])
    pairs = pairs.drop_duplicates("stream").drop_duplicates("stream_there")
    streams = np.full(len(t.connections), -1)
    streams[pairs["stream"].to_numpy()] = pairs["stream_there"].to_numpy()
    return streams


def _identities(t: Tables) -> pd.DataFrame:
    c = t.connections[t.connections["copy_of"].isna()]
    names = c[["stream", "client", "server"]].astype({"client": "str", "server": "str"})
    return names.assign(client_seq=ids(c["client_seq"]), server_seq=ids(c["server_seq"]))
