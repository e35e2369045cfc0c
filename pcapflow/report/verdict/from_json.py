"""Read a saved report back. The dataclasses' own types say what it must hold."""

import json
from pathlib import Path

import msgspec

from pcapflow.model.errors import InputError
from pcapflow.model.report import SCHEMA_VERSION, Report

# Enough to get past a byte order mark and some blank lines.
_HEAD_BYTES = 256


def is_json(path: Path) -> bool:
    """No capture starts so, though pcapng starts with blank lines. A pipe is not looked into, which would drain it."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    text = head.decode(json.detect_encoding(head), errors="replace")
    return not head.startswith(b"\n\r\r\n") and text.lstrip().startswith(("{", "["))


def read_report(path: Path) -> Report:
    foreign = f"{path} is not a report from `pcapflow analyze --format json`"
    try:
        whole = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{foreign}: its JSON is damaged or cut short ({error})") from None
    version = whole.get("schema_version") if isinstance(whole, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{foreign}: it has no schema_version")
    if version > SCHEMA_VERSION:
        raise InputError(
            f"{path} has schema_version {version}, and this pcapflow reads up to {SCHEMA_VERSION}; upgrade pcapflow"
        )
    try:
        return msgspec.convert(whole, Report)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{foreign}: {error}") from None
