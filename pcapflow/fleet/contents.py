"""Sort the files of a host's folder: captures, captures that cannot be read, key logs and the rest."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pcapflow.capture.facts import FileFacts
from pcapflow.capture.reader import NoCapture, read_records
from pcapflow.capture.records import RecordSink
from pcapflow.model.errors import InputError
from pcapflow.protocols.tls.keylog import KeyLog

# A file so named was meant as a capture or holds some, so the verdict lacks something if it cannot be read.
_MEANT_AS_CAPTURE = re.compile(r"[._]p?cap|\.(dump|dmp|zip|tar|tgz|7z)\b|^[^.]*\.(gz|zst|xz|bz2|lz4)$", re.I)
_ABOUT_A_CAPTURE = re.compile(r"\.((sha\d+|md5)(sums?)?|sig|asc|log|err|out|pid|json|md|html|keylog|keys)$", re.I)
_FIRST_BYTES = 1 << 16


@dataclass
class Contents:
    captures: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # each with the cause
    keylogs: list[str] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)


def contents(files: Iterable[str]) -> Contents:
    found = Contents()
    for file in files:
        # A rotated set may end in an empty file. A stray file may be empty too, and is no part of the set.
        meant = _meant_as_capture(Path(file).name)
        if not (why := flaw(file, in_set=meant)):
            found.captures.append(file)
        elif meant or not isinstance(why, NoCapture):
            found.unread.append(str(why))
        else:
            (found.keylogs if _holds_secrets(file) else found.strays).append(file)
    if all(flaws := [flaw(file) for file in found.captures]):
        found.captures, found.unread = [], [*found.unread, *map(str, flaws)]
    return found


def flaw(file: str, in_set: bool = False) -> InputError | None:
    """Why no packet can be read from it, if none can."""
    if Path(file).is_fifo():
        return InputError(f"{file}: a pipe cannot be part of a host's folder")
    facts = FileFacts(file)
    try:
        any(facts.packets for _ in read_records(file, facts, RecordSink(), block_bytes=_FIRST_BYTES, in_set=in_set))
    except InputError as error:
        return error
    return None


def _meant_as_capture(name: str) -> bool:
    return bool(_MEANT_AS_CAPTURE.search(name)) and not _ABOUT_A_CAPTURE.search(name)


def _holds_secrets(file: str) -> bool:
    with suppress(OSError), Path(file).open("rb") as text:
        return KeyLog().add(text.read(_FIRST_BYTES)) > 0
    return False
