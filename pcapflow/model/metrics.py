"""A finding's metrics as people read them. A metric's name ends in its unit, if it has one."""

import re

from pcapflow.model.words import percent, seconds

_UNIT = re.compile(r"(?<!_per)_(s|ms|percent)$")
# Those whose names do not say enough without the finding around them.
_LABELS = {
    "survived_idle_s": "longest silence survived",
    "killed_idle_s": "shortest silence that killed",
    "per_minute": "new connections a minute",
    "changes": "ensemble changes",
    "held": "messages held at once",
}


def metric_label(name: str) -> str:
    return _LABELS.get(name) or _UNIT.sub("", name).replace("_", " ")


def metric_text(name: str, value: float) -> str:
    """With its unit."""
    if unit := _UNIT.search(name):
        return {"s": seconds(value), "ms": seconds(value / 1000), "percent": percent(value / 100)}[unit[1]]
    return percent(value) if name.endswith("_share") else f"{round(value, 1):,}".removesuffix(".0")
