"""The columns of waiting times that several listings have."""

from typing import Any

import pandas as pd


def percentiles_ms(name: str, waits_s: pd.Series, owner: Any) -> dict[str, pd.Series]:
    groups = (waits_s * 1000).groupby(owner, observed=True)
    return {f"{name}_p{percent}_ms": groups.quantile(percent / 100).round(3) for percent in (50, 99)}
