"""Give each host a process, so that one that runs out of memory costs no other."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from pcapflow.fleet.hosts import Job, unread
from pcapflow.model.report import Report

_POLL_S = 0.1


def run_locally(jobs: list[Job], at_once: int | None) -> list[Report]:
    """In the order of `jobs`."""
    stop = threading.Event()
    pool = ThreadPoolExecutor(at_once or os.cpu_count())
    try:
        return list(filter(None, pool.map(lambda job: run_apart(job, stop.is_set), jobs)))
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def run_apart(job: Job, abandoned: Callable[[], bool]) -> Report | None:
    """None if it was abandoned."""
    # -P: a Python file among the captures must not be imported.
    command = [sys.executable, "-P", "-m", "pcapflow.fleet.worker", str(os.getpid())]
    relative = not all(Path(path).is_absolute() for path in (job.host.folder, *job.keylogs))
    with tempfile.TemporaryFile() as order:
        pickle.dump(job, order)
        order.seek(0)
        try:
            # In a session of its own it does not hear Ctrl-C, and so prints no traceback.
            process = subprocess.Popen(
                command,
                stdin=order,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=job.directory if relative else None,
                start_new_session=True,
            )
        except OSError as error:
            return unread(f"{job.host.folder}: its process could not start ({error})")
    with process:
        while not abandoned():
            with suppress(subprocess.TimeoutExpired):
                answer, errors = process.communicate(timeout=_POLL_S)
                return _lost(job, process.returncode, errors) if process.returncode else pickle.loads(answer)
        process.kill()
    return None


def _lost(job: Job, status: int, errors: bytes) -> Report:
    if status < 0:
        return unread(f"{job.host.folder}: its process was killed by signal {-status}, perhaps for lack of memory")
    last = errors.decode(errors="replace").strip().rpartition("\n")[2]
    return unread(f"{job.host.folder}: its process failed ({last})")
