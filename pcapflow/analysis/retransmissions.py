"""Retransmissions, and what became of each run of them."""

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.pairing import pair
from pcapflow.analysis.requests import ids
from pcapflow.analysis.tcp_events import events, halves, with_senders
from pcapflow.pipeline.tables import Tables


@derived
def retransmissions(t: Tables) -> pd.DataFrame:
    """RETRANSMISSION events, with the columns of `with_senders`.

    A `run` is those that wait for the same acknowledgement: `tries` of them, from `since_ns` (the first sending) to
    `until_ns`, and `recovered_ns` is when it came, or -1. `needless`: the receiver had these bytes already.
    """
    rows = events(t, "RETRANSMISSION", "RECOVERED")
    recovery = rows["kind"] == "RECOVERED"
    half = halves(rows.assign(from_client=rows["from_client"] != recovery))
    turn = recovery.groupby(half).cumsum() - recovery
    recovered_ns = rows["time_ns"].where(recovery, -1).groupby([half, turn]).transform("max")
    table = rows.assign(half=half, turn=turn, recovered_ns=recovered_ns)[~recovery]
    awaited = np.where(table["first_serial"].isna(), -1 - table["seq"].astype("int64"), ids(table["first_serial"]))
    runs = table.assign(awaited=awaited).groupby(["half", "turn", "awaited"])
    # A D-SACK speaks of the latest resend, so the two are paired with time reversed.
    reports, backwards = events(t, "DSACK")[::-1], table[::-1]
    ours, theirs = (t.packets - rows["serial"].to_numpy(np.int64) for rows in (reports, backwards))
    blamed = pair(halves(reports).to_numpy() ^ 1, ours, backwards["half"].to_numpy(), theirs)
    return with_senders(t, table).assign(
        run=runs.ngroup(),
        tries=runs["serial"].transform("size"),
        since_ns=table["first_ns"].fillna(runs["time_ns"].transform("min")).astype("int64"),
        until_ns=runs["time_ns"].transform("max"),
        needless=np.isin(np.arange(len(table))[::-1], blamed) | table["first_serial"].isna(),
    )
