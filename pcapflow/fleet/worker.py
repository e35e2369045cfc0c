"""Analyse one host. As a program it reads a pickled `Job`, and writes a pickled `Report`."""

import os
import pickle
import re
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

from pcapflow import api
from pcapflow.capture.reader import read_records
from pcapflow.capture.records import FileFacts
from pcapflow.fleet.hosts import Job, unread
from pcapflow.model.errors import InputError
from pcapflow.model.report import Provenance, Report, SourceFile
from pcapflow.model.version import VERSION

# A file so named was meant as a capture or holds some, so the verdict lacks something if it cannot be read.
_MEANT_AS_CAPTURE = re.compile(r"[._]p?cap|\.(dump|dmp|zip|tar|tgz|7z)\b|^[^.]*\.(gz|zst|xz|bz2|lz4)$", re.I)
_FIRST_BYTES = 1 << 16
_WATCH_S = 0.2


def analyse(job: Job) -> Report:
    files = job.host.files
    if not files:
        return unread(f"{job.host.folder}: the folder holds no files")
    flaws = {file: why for file in files if (why := flaw(file, in_set=True))}
    if len(rest := [file for file in files if file not in flaws]) == 1 and (why := flaw(rest[0])):
        flaws[rest.pop()] = why
    strays = [file for file in flaws if Path(file).is_file() and not _MEANT_AS_CAPTURE.search(Path(file).name)]
    lines = [why for file, why in flaws.items() if file not in strays]
    if not rest:
        return unread(*lines, strays=strays)
    try:
        capture = api.load(rest, keylog=job.keylogs, hashed=job.hashed)
    except InputError as error:
        return unread(*lines, f"{job.host.folder}: {error}", strays=strays)
    report = api.diagnose(
        capture,
        firewall_timeout_s=job.firewall_timeout_s,
        zones=job.zones,
        select=job.select,
        ignore=job.ignore,
        traffic=job.traffic,
    )
    read = (file for t in capture.points for file in t.files)
    sources = tuple(SourceFile(f.name, *f.digest, f.first_ns, f.last_ns) for f in read if f.digest)
    return replace(report, unread=tuple(lines), strays=tuple(strays), provenance=Provenance(VERSION, sources, ()))


def flaw(file: str, in_set: bool = False) -> str:
    """Why no packet can be read from it, if none can."""
    if Path(file).is_fifo():
        return f"{file}: a pipe cannot be part of a host's folder"
    try:
        # A stray file may be empty too, and is no part of the set.
        last = in_set and bool(_MEANT_AS_CAPTURE.search(Path(file).name))
        next(read_records(file, FileFacts(file), block_bytes=_FIRST_BYTES, in_set=last), None)
    except InputError as error:
        return str(error)
    return ""


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end its workers."""
    while os.getppid() == parent:
        time.sleep(_WATCH_S)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=(int(sys.argv[1]),), daemon=True).start()
    pickle.dump(analyse(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
