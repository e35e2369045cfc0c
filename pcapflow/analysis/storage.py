"""Tie each add to the SEND that it stores."""

import numpy as np
import pandas as pd

from pcapflow.analysis.pairing import latest
from pcapflow.analysis.publishes import is_confirmed, publishes
from pcapflow.analysis.requests import ids
from pcapflow.columns.wire import Array, mix
from pcapflow.pipeline.tables import Tables

# A SEND and its add hold the same bytes behind different headers, and no header is longer than this.
HEADER_BYTES = 256


def places(table: pd.DataFrame) -> Array:
    """One key for each ledger and entry."""
    return mix(ids(table["ledger"]), ids(table["entry"]))


def send_of(t: Tables, calls: pd.DataFrame) -> Array:
    """For rows of `bookie_calls`, the row of `sends` whose entry they add, or -1.

    A receipt that names the entry decides. The checksum alone is the last resort: producers may leave it out,
    partitions can be sent the same bytes, and a million SENDs hold about a hundred pairs that share it by chance.
    """
    if calls.empty:
        return np.full(0, -1)
    sent, found = publishes(t), np.full(len(calls), -1)
    place, checksum, serial = places(calls), ids(calls["checksum"]), calls["serial"].to_numpy()
    adds = (calls["operation"] == "ADD_ENTRY").to_numpy()

    def tie(among: pd.DataFrame, rows: Array, fits: Array) -> None:
        fits = fits & adds & (found < 0) & (rows >= 0)
        found[fits] = among.index.to_numpy()[rows[fits]]

    def column(among: pd.DataFrame, name: str, rows: Array) -> Array:
        values: Array = np.append(ids(among[name]), -1)[rows]
        return values

    near = sent["ledger"].isin(calls["ledger"].dropna().unique()) & sent["entry"].isin(calls["entry"].dropna().unique())
    named = sent.loc[near & is_confirmed(sent), ["serial", "ledger", "entry", "checksum"]]
    rows = latest(place, serial, places(named), named["serial"])
    theirs = column(named, "checksum", rows)
    # Two clusters use the same ids.
    tie(named, rows, (theirs == checksum) | (theirs == -1) | (checksum == -1))

    same = sent[sent["checksum"].isin(calls["checksum"][found < 0].dropna())]
    # An entry that is written again elsewhere still belongs to the SEND before its first add.
    first = np.where(calls["entry"].isna(), serial, pd.Series(serial).groupby(mix(place, checksum)).transform("min"))
    for among in (same[same["reply_serial"].isna()], same[is_confirmed(same)]):
        rows = latest(checksum, first, ids(among["checksum"]), among["serial"])
        answered = column(among, "reply_serial", rows)
        alike = np.abs(column(among, "size", rows) - calls["size"].to_numpy()) <= HEADER_BYTES
        tie(among, rows, alike & ((answered < 0) | (answered > first)))
    return found
