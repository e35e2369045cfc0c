"""Faults at different hosts can have one id, and in a report each needs its own."""

import re


def numbered(key: str, nth: int) -> str:
    return key if nth == 1 else f"{key}-{nth}"


def unnumbered(name: str) -> str:
    """The id that a finding has in the files of its proof. Any other name stays as it is."""
    return re.sub(r"(?<=-[0-9a-f]{6})-\d+$", "", name)
