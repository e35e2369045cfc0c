"""Replace the hashes of message keys, which anyone could match to a guessed key.

Rules need the true ones, for their slots, so this is done to findings. No name is left by then that looks like one.
"""

import re
from dataclasses import fields, is_dataclass, replace
from typing import Any

from pcapflow.anonymize.mapping import Mapping

_KEY_HASH = re.compile(r"\b(?:key#|0x)([0-9a-f]{8})\b")


def without_keys(mapping: Mapping, value: Any) -> Any:
    """`value` is a finding, or any part of one."""
    if type(value) is str:
        return _KEY_HASH.sub(lambda found: mapping.name("key", f"key#{found[1]}"), value)
    if isinstance(value, tuple):
        return tuple(without_keys(mapping, item) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{own.name: without_keys(mapping, getattr(value, own.name)) for own in fields(value)})
    return value
