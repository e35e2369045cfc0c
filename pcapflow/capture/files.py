"""Tell a rotated set from captures taken at different points."""

import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pcapflow.capture.reader import STANDARD_INPUT, open_file, read_records
from pcapflow.capture.records import FileFacts
from pcapflow.model.errors import InputError
from pcapflow.model.limits import SILENCE_NS

# Packets from several processors reach a file slightly out of order, also across a rotation.
_OVERLAP_NS = 5_000_000
# A rotation can fall into any pause of the traffic. One this much longer than all inside the files is a gap.
_PAUSE_MARGIN = 1.5
# The counters of `tcpdump -C`, whose first file has none, and of dumpcap and editcap.
_COUNTER = re.compile(r"(.*cap)(\d{0,6})(?:\.[a-z]\w*)?|(.*_)(\d{5})_\d{14}.*")


@dataclass(frozen=True)
class File:
    name: str  # as the user gave it
    path: str  # where its bytes are
    unseen: tuple[int, int] | None = None  # the time before it that no file of its set covers


@dataclass(frozen=True)
class _Span:
    file: File
    first_ns: int
    last_ns: int
    longest_pause_ns: int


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
    for _ in read_records(file.path, facts, in_set=True):
        pass
    return _Span(file, facts.first_ns or 0, facts.last_ns or 0, facts.longest_pause_ns)


def _chains(spans: list[_Span]) -> list[list[File]]:
    chains: list[list[_Span]] = []
    timed = sorted((span for span in spans if span.last_ns), key=lambda span: (span.first_ns, span.last_ns))
    for at, span in enumerate(timed):
        # A host whose capture starts just as another's rotates must not take the place of that one's next file.
        rivals = [later for later in timed[at + 1 :] if not _follows(later, span)]
        ended = [
            chain
            for chain in chains
            if _follows(span, chain[-1])
            and all(_likeness(rival, chain[-1]) <= _likeness(span, chain[-1]) for rival in rivals)
        ]
        if ended:
            # Hosts that rotate on the same clock end together; then only the names tell their sets apart.
            max(ended, key=lambda chain: (_likeness(span, chain[-1]), chain[-1].last_ns)).append(span)
        else:
            chains.append([span])
    points = sorted(map(_with_gaps, chains), key=lambda files: files[0].name) or [[]]
    points[0] += [span.file for span in spans if not span.last_ns]
    return points


def _with_gaps(chain: list[_Span]) -> list[File]:
    usual_ns = max(SILENCE_NS, _PAUSE_MARGIN * max(span.longest_pause_ns for span in chain))
    files = [chain[0].file]
    for earlier, later in itertools.pairwise(chain):
        pause_ns = later.first_ns - earlier.last_ns
        missing = pause_ns >= usual_ns or (pause_ns > 0 and _skips_a_number(earlier.file.name, later.file.name))
        files.append(replace(later.file, unseen=(earlier.last_ns, later.first_ns) if missing else None))
    return files


def _skips_a_number(earlier: str, later: str) -> bool:
    one, other = _COUNTER.fullmatch(earlier), _COUNTER.fullmatch(later)
    if not one or not other or (one[1] or one[3]) != (other[1] or other[3]):
        return False
    return int(other[2] or other[4] or 0) - int(one[2] or one[4] or 0) > 1


def _follows(later: _Span, earlier: _Span) -> bool:
    shorter_ns = min(span.last_ns - span.first_ns for span in (later, earlier))
    return earlier.last_ns - later.first_ns <= min(_OVERLAP_NS, shorter_ns // 2)


def _likeness(one: _Span, other: _Span) -> int:
    names = one.file.name, other.file.name
    return next((at for at, (a, b) in enumerate(zip(*names, strict=False)) if a != b), min(map(len, names)))
