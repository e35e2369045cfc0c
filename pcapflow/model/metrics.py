"""A finding's metrics as people read them. A metric's name ends in its unit, if it has one."""

import re

from pcapflow.model.words import count, percent, seconds

_UNIT = re.compile(r"(?<!_per)_(s|ms|percent)$")
# Those whose names do not say enough without the finding around them.
_LABELS = {
    "survived_idle_s": "longest silence survived",
    "killed_idle_s": "shortest silence that killed",
    "per_minute": "new connections a minute",
    "changes": "ensemble changes",
    "held": "messages held at once",
}
# Plurals that do not add up over hosts, since each host may meet the same ones, or which are sizes.
_NOT_ADDITIVE = re.compile(r"(keys|key_moves|consumers|stalls|bytes)$")
_PLURAL_ENDING = re.compile(r"ies$|(?<=ch)es$|s$")


def adds_up(name: str) -> bool:
    """Whether hosts' values can be summed. A count is named by a plural, such as `messages`."""
    return name == "unconfirmed" or (name.endswith("s") and not _UNIT.search(name) and not _NOT_ADDITIVE.search(name))


def counted(name: str, number: float) -> str:
    """`1 entry`, `3 sampled batches`."""
    plural = metric_label(name)
    return count(number, _PLURAL_ENDING.sub(lambda ending: "y" * (ending[0] == "ies"), plural), plural)


def metric_label(name: str) -> str:
    return _LABELS.get(name) or _UNIT.sub("", name).replace("_", " ")


def metric_text(name: str, value: float) -> str:
    """With its unit."""
    if unit := _UNIT.search(name):
        return {"s": seconds(value), "ms": seconds(value / 1000), "percent": percent(value / 100)}[unit[1]]
    return percent(value) if name.endswith("_share") else f"{round(value, 1):,}".removesuffix(".0")
