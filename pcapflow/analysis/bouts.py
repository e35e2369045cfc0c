"""Things that happen again and again, cut into stretches of time."""

import pandas as pd


def bouts(table: pd.DataFrame, keys: list[str], gap_s: float) -> pd.DataFrame:
    """`table` in order of time. Rows with the same keys share a `bout` until `gap_s` passes without one.

    Each row also has its bout's `times` (rows) and `span_s`.
    """
    table = table.sort_values("time_ns", kind="stable")
    same = table.groupby(keys, dropna=False, observed=True).ngroup()
    pauses = (table["time_ns"].groupby(same).diff() > gap_s * 1e9).groupby(same).cumsum()
    bout = table.groupby([same, pauses]).ngroup()
    times = table["time_ns"].groupby(bout)
    span_s = (times.transform("max") - times.transform("min")) / 1e9
    return table.assign(bout=bout, times=times.transform("size"), span_s=span_s)
