"""One row a bookie."""

import pandas as pd

from pcapflow.analysis.listings.percentiles import percentiles_ms
from pcapflow.analysis.narrow import selected_by_ledger
from pcapflow.analysis.quality import sight
from pcapflow.analysis.recoveries import DENIALS, recovery_reads
from pcapflow.analysis.requests import bookie_calls
from pcapflow.model.bookkeeper_tables import READS
from pcapflow.pipeline.tables import Tables


def bookies(t: Tables) -> pd.DataFrame:
    calls = bookie_calls(t)
    calls = calls[selected_by_ledger(t, calls)] if t.selection else calls
    adds = calls["operation"] == "ADD_ENTRY"
    ends_a_recovery = calls.index.isin(recovery_reads(t).index) & calls["status"].isin(DENIALS)
    counts = pd.DataFrame(
        {
            "adds": adds,
            "reads": calls["operation"].isin(READS),
            "unanswered": calls["reply_serial"].isna(),
            "errors": calls["status"].notna() & (calls["status"] != "EOK") & ~ends_a_recovery,
        }
    )
    table = counts.mul(calls["weight"].astype("int64"), axis=0).groupby(calls["bookie"], observed=True).sum()
    replies_hidden = sight(t)["one_way"].to_numpy()[calls["stream"]]
    known = (calls["pairable"] & ~replies_hidden).groupby(calls["bookie"], observed=True).all()
    table = table.assign(**{name: table[name].astype("Int64").where(known) for name in ("unanswered", "errors")})
    return table.assign(
        **percentiles_ms("add", calls["wait_s"][adds], calls["weight"][adds], calls["bookie"][adds])
    ).reset_index()
