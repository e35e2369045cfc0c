"""Apply the user's selection to any table, by whichever of its columns leads to a topic."""

import numpy as np
import pandas as pd

from pcapflow.analysis import sessions
from pcapflow.analysis.derived import pick
from pcapflow.analysis.narrow import selected, selected_by_ledger, selected_streams
from pcapflow.columns.wire import Array
from pcapflow.pipeline.tables import Tables


def selected_mask(t: Tables, table: pd.DataFrame) -> Array:
    """A row that belongs to no topic goes with its connection."""
    if not t.selection.topics:
        return selected(t, table)
    owners = (
        ("consumer_id", sessions.consumer_sessions, sessions.consumer_of),
        ("producer_id", sessions.producer_sessions, sessions.producer_of),
    )
    topics = [table["topic"]] if "topic" in table else []
    topics += [pick(all_of(t)["topic"], owner(t, table)) for column, all_of, owner in owners if column in table]
    for column, parent in (("send", t.sends), ("delivery", t.deliveries)):
        if column in table:
            return selected_mask(t, parent.iloc[table[column]])
    if topics:
        return np.logical_or.reduce([selected(t, table, each) for each in topics])  # type: ignore[no-any-return]
    if "ledger" in table:
        return selected_by_ledger(t, table)
    keep: Array = selected(t, table) & selected_streams(t)[table["stream"].to_numpy()]
    return keep


def selected_rows(t: Tables, table: pd.DataFrame) -> pd.DataFrame:
    """They keep their labels. Columns can be added without changing `table`."""
    return table[selected_mask(t, table)] if t.selection else table.copy(deep=False)
