"""Types of option values."""

from typing import Any

import click

from pcapflow.model.errors import InputError
from pcapflow.model.moments import Moment, parse_duration, parse_moment


class Duration(click.ParamType[float]):
    """Seconds, from `20m`, `1200s` or `1h30m`. A bare number is refused: firewalls count in either unit."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not (seconds := parse_duration(str(value))):
            self.fail(f"{value!r} is not a duration with a unit, such as 20m or 1200s", param, ctx)
        return seconds


class Time(click.ParamType[Moment]):
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Moment:
        try:
            return parse_moment(value)
        except InputError as error:
            self.fail(str(error), param, ctx)
