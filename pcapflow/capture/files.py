"""Tell a rotated set from captures taken at different points."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pcapflow.capture.reader import STANDARD_INPUT, open_file, read_records
from pcapflow.capture.records import FileFacts
from pcapflow.model.errors import InputError

# Packets from several processors reach a file slightly out of order, also across a rotation.
_OVERLAP_NS = 5_000_000


@dataclass(frozen=True)
class File:
    name: str  # as the user gave it
    path: str  # where its bytes are


@dataclass(frozen=True)
class _Span:
    file: File
    first_ns: int
    last_ns: int


@contextmanager
def capture_points(paths: Iterable[str | os.PathLike[str]]) -> Iterator[list[list[File]]]:
    """One list of files, in order of time, for each point of capture. The order of `paths` plays no part."""
    unique = {os.path.realpath(path): path for path in sorted(os.fspath(path) for path in paths)}
    files = [File("standard input" if path == STANDARD_INPUT else path, path) for path in unique.values()]
    if not files:
        raise InputError("no capture file was given")
    with ExitStack() as stack:
        yield [files] if len(files) == 1 else _chains([_span(_readable_twice(file, stack)) for file in files])


def _readable_twice(file: File, stack: ExitStack) -> File:
    if file.path != STANDARD_INPUT and Path(file.path).is_file():
        return file
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "pipe"
    with open_file(file.path) as pipe, copy.open("wb") as out:
        shutil.copyfileobj(pipe, out)
    return File(file.name, str(copy))


def _span(file: File) -> _Span:
    facts = FileFacts(file.name)
    try:
        for _ in read_records(file.path, facts):
            pass
    except InputError:
        # tcpdump leaves an empty last file when it is killed just after a rotation.
        if not Path(file.path).is_file() or Path(file.path).stat().st_size:
            raise
    return _Span(file, facts.first_ns or 0, facts.last_ns or 0)


def _chains(spans: list[_Span]) -> list[list[File]]:
    chains: list[list[_Span]] = []
    for span in sorted((span for span in spans if span.last_ns), key=lambda span: span.first_ns):
        ended = [chain for chain in chains if _follows(span, chain[-1])]
        if ended:
            # Hosts that rotate on the same clock end together; then only the names tell their sets apart.
            max(ended, key=lambda chain: (_likeness(span, chain[-1]), chain[-1].last_ns)).append(span)
        else:
            chains.append([span])
    points = sorted(([span.file for span in chain] for chain in chains), key=lambda files: files[0].name) or [[]]
    points[0] += [span.file for span in spans if not span.last_ns]
    return points


def _follows(later: _Span, earlier: _Span) -> bool:
    return later.first_ns > earlier.first_ns and later.first_ns >= earlier.last_ns - _OVERLAP_NS


def _likeness(one: _Span, other: _Span) -> int:
    names = one.file.name, other.file.name
    return next((at for at, (a, b) in enumerate(zip(*names, strict=False)) if a != b), min(map(len, names)))
