"""Types of option values."""

import re
from typing import Any

import click

_UNITS_S = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_PART = r"(\d+(?:\.\d+)?)\s*(ms|sec|s|min|m|h)\s*"


class Duration(click.ParamType[float]):
    """Seconds, from `20m`, `1200s` or `1h30m`. A bare number is refused: firewalls count in either unit."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip().lower()
        seconds = sum(float(number) * _UNITS_S[unit] for number, unit in re.findall(_PART, text))
        if not re.fullmatch(f"(?:{_PART})+", text) or not 0 < seconds < 10**9:
            self.fail(f"{value!r} is not a duration with a unit, such as 20m or 1200s", param, ctx)
        return seconds
