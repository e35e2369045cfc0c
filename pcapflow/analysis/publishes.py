"""Each SEND beside what became of it."""

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived, pick
from pcapflow.analysis.pairing import pair
from pcapflow.analysis.requests import ids, with_replies
from pcapflow.analysis.sessions import producer_of
from pcapflow.columns.wire import Array, mix
from pcapflow.pipeline.tables import Tables


@derived
def publishes(t: Tables) -> pd.DataFrame:
    """`sends`, with `session`, the receipt's `reply_serial`, `wait_s`, `ledger` and `entry`, and any `error`."""
    rows = _receipt_rows(t)
    table = with_replies(t.sends, t.receipts, rows, "ledger", "entry")

    errors = t.commands[t.commands["command"] == "SEND_ERROR"]
    refusals = np.full(len(table), -1)
    # The early checks on a batch name its last sequence id.
    for step in (0, 1) if len(errors) else ():
        waiting = table[(rows < 0) & (refusals < 0)]
        sequence = waiting["sequence_id"] + step * (ids(waiting["messages"]) - 1)
        theirs = mix(errors["stream"], ids(errors["producer_id"]), ids(errors["sequence_id"]))
        ours = mix(waiting["stream"], waiting["producer_id"], sequence)
        refusals[waiting.index] = pair(ours, waiting["serial"], theirs, errors["serial"])
    return table.assign(session=producer_of(t, t.sends), error=pick(errors["error"], refusals))


def _receipt_rows(t: Tables) -> Array:
    sends, receipts = t.sends, t.receipts
    ours = mix(sends["stream"], sends["producer_id"], sends["sequence_id"])
    theirs = mix(receipts["stream"], receipts["producer_id"], receipts["sequence_id"])
    copies = t.replicated.dropna(subset="ledger")
    if len(copies):
        # Newer brokers answer a replicator with the entry's id at the source, in place of the sequence id.
        rows = copies["send"].to_numpy()
        sources = mix(
            copies["stream"], sends["producer_id"].to_numpy()[rows], ids(copies["ledger"]), ids(copies["entry"])
        )
        echoed = mix(
            receipts["stream"], receipts["producer_id"], receipts["sequence_id"], receipts["highest_sequence_id"]
        )
        by_source = np.isin(copies["stream"], receipts["stream"][np.isin(echoed, sources)])
        ours[rows[by_source]] = sources[by_source]
        theirs = np.where(np.isin(echoed, sources), echoed, theirs)
    return pair(ours, sends["serial"], theirs, receipts["serial"])
