"""Find the rules. Nothing lists them, so a new rule is one new file."""

import functools
import importlib
import pkgutil
from dataclasses import dataclass
from pathlib import Path

from pcapflow.rules.case import Check

HEADINGS = ("What was seen", "Why it matters", "What else looks the same", "How to confirm it", "What to change")


@dataclass(frozen=True)
class Rule:
    name: str
    family: str
    summary: str
    sections: dict[str, str]  # by heading, in Markdown
    check: Check


@functools.cache
def all_rules() -> tuple[Rule, ...]:
    here = Path(__file__).parent
    families = [package.name for package in pkgutil.iter_modules([str(here)]) if package.ispkg]
    return tuple(
        _rule(family, module.name)
        for family in families
        for module in pkgutil.iter_modules([str(here / family)])
        if not module.name.startswith("_")
    )


def _rule(family: str, name: str) -> Rule:
    module = importlib.import_module(f"{__package__}.{family}.{name}")
    summary, *parts = (module.__doc__ or "").split("\n## ")
    sections = {heading: text.strip() for heading, _, text in (part.partition("\n") for part in parts)}
    return Rule(name.replace("_", "-"), family, summary.strip(), sections, module.check)
