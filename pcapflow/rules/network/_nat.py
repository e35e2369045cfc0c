"""Signs of a NAT on a path."""

import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.matching import counterparts
from pcapflow.analysis.paths import paths
from pcapflow.analysis.requests import ids
from pcapflow.pipeline.tables import Tables


@derived
def remapped(t: Tables) -> pd.Series:
    """For each stream that only carries on another from a new port, that other. A NAT that forgot it does this."""
    c = t.connections[t.connections["client_seq"].notna() & t.connections["copy_of"].isna()]
    first_seq = ids(c["client_seq"])
    new = c[["stream", "server"]].assign(seq=first_seq)[~c["opened"]]
    old = c[["stream", "server"]].assign(seq=(first_seq + c["client_bytes"]) % 2**32)
    pairs = new.merge(old.drop_duplicates(["server", "seq"]), on=["server", "seq"], suffixes=("", "_old"))
    return pairs[pairs["stream"] > pairs["stream_old"]].set_index("stream")["stream_old"]


def was_remapped(t: Tables, streams: pd.Series) -> bool:
    return bool(streams.isin([*remapped(t), *remapped(t).index]).any())


def nat_seen(t: Tables, others: tuple[Tables, ...], streams: pd.Series) -> str:
    """A sentence on a NAT that these streams cross, or nothing."""
    forgets = "A NAT forgets them: after the silence, the same connection arrives from a new port."
    if was_remapped(t, streams):
        return forgets
    for other in others:
        there = counterparts(t, other)[streams]
        ours, theirs = paths(t)["client_host"][streams[there >= 0]], paths(other)["client_host"][there[there >= 0]]
        for host, alias in zip(ours, theirs, strict=True):
            if host != alias:
                lead = forgets if was_remapped(other, pd.Series(there)) else "The path crosses a NAT."
                return f"{lead} {host} is {alias} in the other capture."
    return ""
