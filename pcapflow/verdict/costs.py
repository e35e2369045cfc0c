"""Charge a cause with the publishes that its symptoms held up, so that it never costs less than one of them."""

from dataclasses import fields, replace
from typing import Any

from pcapflow.rules.harm import Harm
from pcapflow.rules.outcomes import Publishes
from pcapflow.rules.result import Result


def charged(result: Result, of_effects: list[Publishes]) -> tuple[Result, Publishes | None]:
    """The result with those publishes added to its own, and all of them. Each entry counts once."""
    name, own = _place(result), held_up(result)
    of_effects = [part for part in of_effects if not (own and own.covers(part))]
    if not of_effects:
        return result, own
    every = Publishes.merged([own, *of_effects] if own else of_effects, overlapping=True)
    if name is None:
        return result, every
    cost = getattr(result, name)
    change: dict[str, Any] = {name: replace(cost, publishes=every) if isinstance(cost, Harm) else every}
    return replace(result, **change), every


def held_up(result: Result) -> Publishes | None:
    """None if its rule does not count them."""
    cost = getattr(result, name) if (name := _place(result)) else None
    return cost.publishes if isinstance(cost, Harm) else cost


def _place(result: Result) -> str | None:
    return next((own.name for own in fields(result) if isinstance(getattr(result, own.name), Harm | Publishes)), None)
