"""Each SEND beside what became of it."""

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived, pick
from pcapflow.analysis.pairing import latest, pair
from pcapflow.analysis.requests import ids, with_replies
from pcapflow.analysis.sessions import producer_of
from pcapflow.columns.wire import Array, mix
from pcapflow.pipeline.tables import Tables


@derived
def publishes(t: Tables) -> pd.DataFrame:
    """`sends`, with `session`, the receipt's `reply_serial`, `wait_s`, `ledger` and `entry`, and any `error`."""
    sends, errors = t.sends, t.commands[t.commands["command"] == "SEND_ERROR"]
    ours, theirs = _keys(t)
    serials = t.receipts["serial"].to_numpy()
    if len(errors) and len(sends):
        # Refusals queue up with receipts, or a resend's receipt would go to the SEND that was refused.
        refused = _refused(sends, errors)
        errors = errors[refused >= 0]
        theirs = np.concatenate((theirs, ours[refused[refused >= 0]]))
        serials = np.concatenate((serials, errors["serial"]))
    rows = pair(ours, sends["serial"], theirs, serials)
    refusals = np.maximum(rows - len(t.receipts), -1)
    rows[refusals >= 0] = -1
    table = with_replies(sends, t.receipts, rows, "ledger", "entry")
    refusal = {"error": pick(errors["error"], refusals), "error_serial": pick(errors["serial"], refusals)}
    return table.assign(session=producer_of(t, sends), **refusal)


def is_confirmed(sent: pd.DataFrame) -> Array:
    """Which rows of `publishes` got a receipt that names an entry. Deduplication answers with -1:-1."""
    confirmed: Array = ids(sent["entry"]) >= 0
    return confirmed


def _refused(sends: pd.DataFrame, errors: pd.DataFrame) -> Array:
    """For each refusal, a SEND that it names, or -1. The early checks on a batch name its last sequence id."""
    named = mix(errors["stream"], ids(errors["producer_id"]), ids(errors["sequence_id"]))
    first, last = (
        latest(named, errors["serial"], mix(sends["stream"], sends["producer_id"], sequence), sends["serial"])
        for sequence in (sends["sequence_id"], sends["sequence_id"] + np.maximum(ids(sends["messages"]) - 1, 0))
    )
    return np.where(first >= 0, first, last)


def _keys(t: Tables) -> tuple[Array, Array]:
    """What pairs each SEND, and each receipt."""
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
    return ours, theirs
