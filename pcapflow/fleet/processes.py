"""Read hosts in other processes, one at a time in each, so that one that runs out of memory costs no other."""

import os
import pickle
import queue
import select
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from pcapflow.fleet.jobs import Answer, Job, Run, unread
from pcapflow.pipeline.processes import cores, running

_POLL_S = 0.05


@contextmanager
def local_processes(at_once: int | None) -> Iterator[Run]:
    readers = [Reader() for _ in range(at_once or cores())]
    # The one used last has started already.
    free: queue.LifoQueue[Reader] = queue.LifoQueue()
    for reader in readers:
        free.put(reader)
    stop, pool = threading.Event(), ThreadPoolExecutor(len(readers))

    def read(job: Job) -> Answer | None:
        reader = free.get()
        try:
            return reader.read(job, stop.is_set)
        finally:
            free.put(reader)

    try:
        yield lambda jobs: filter(None, pool.map(read, jobs))
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
        for reader in readers:
            reader.close()


class Reader:
    """A process that starts when it is first needed, and again if it died. Starting costs more than a small host."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None
        self._cleanup = ExitStack()

    def read(self, job: Job, abandoned: Callable[[], bool]) -> Answer | None:
        """None if it was abandoned. The reader must then be closed."""
        try:
            process, errors = self._running = self._running or self._start()
        except OSError as error:
            return unread(f"{job.host.folder}: its process could not start ({error})"), None
        assert process.stdin and process.stdout
        try:
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            while not select.select([process.stdout], [], [], _POLL_S)[0]:
                if abandoned():
                    return None
            answer: Answer = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            cause = _cause(process, errors)
            self.close()
            return unread(f"{job.host.folder}: {cause}"), None
        return answer

    def close(self) -> None:
        self._running = None
        self._cleanup.close()

    def _start(self) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        errors = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        return self._cleanup.enter_context(running("pcapflow.fleet.worker", str(os.getpid()), errors=errors)), errors


def _cause(process: subprocess.Popen[bytes], errors: IO[bytes]) -> str:
    # It is dying, unless what it wrote was no answer.
    with suppress(subprocess.TimeoutExpired):
        if (status := process.wait(1)) < 0:
            hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
            return f"its process was killed by signal {-status}{hint}"
    errors.seek(0)
    last = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
    return f"its process failed ({last or 'it gave no answer'})"
