"""Analyse one host. As a program it reads pickled `Job`s, and answers each with a pickled `Answer`."""

import os
import pickle
import sys
import threading
import time
from pathlib import Path

from pcapflow import api
from pcapflow.anonymize.tables import anonymous
from pcapflow.fleet.contents import contents
from pcapflow.fleet.jobs import HostVerdict, Job, unread
from pcapflow.model.errors import InputError
from pcapflow.verdict.engine import judge
from pcapflow.verdict.traffic import busiest_traffic

_WATCH_S = 0.2


def analyse(job: Job) -> HostVerdict:
    """The job's mapping gains what this host adds. Files that were not read keep their real names."""
    found = contents(job.host.files)
    if not found.captures:
        return unread(*found.unread, strays=(*found.strays, *found.keylogs))
    try:
        capture = api.load(found.captures, keylog=(*job.keylogs, *found.keylogs), hashed=job.hashed)
    except InputError as error:
        return unread(*found.unread, f"{job.host.folder}: {error}", strays=found.strays)
    points, options = capture.points, api.options_of(job.firewall_timeout_s, job.zones, job.select, job.ignore)
    if job.mapping:
        points, options = anonymous(points, options, job.mapping)
    return HostVerdict(
        tuple(judge(points, options)),
        tuple(found.unread),
        tuple(found.strays),
        api.source_files(capture, job.mapping),
        busiest_traffic(points) if job.traffic else None,
    )


def _serve() -> None:
    """Until it is killed."""
    while True:
        job: Job = pickle.load(sys.stdin.buffer)
        # A Dask worker need not have the user's directory, unless paths start there.
        if not all(Path(path).is_absolute() for path in (*job.host.files, *job.keylogs)):
            os.chdir(job.directory)
        pickle.dump((analyse(job), job.mapping), sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end its workers."""
    while os.getppid() == parent:
        time.sleep(_WATCH_S)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=(int(sys.argv[1]),), daemon=True).start()
    _serve()
