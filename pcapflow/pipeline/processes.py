"""Start one of our modules in another process.

It is a plain subprocess: `fork` is unsafe in a notebook's threads, and `multiprocessing` would run the caller's script
again.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pcapflow.model.limits import MIB

_ENVIRONMENT = {
    # glibc would hand each block's buffers back to the kernel, and fault them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 * MIB),
    "MALLOC_TRIM_THRESHOLD_": str(128 * MIB),
    "OPENBLAS_NUM_THREADS": "1",
}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def running(module: str, *arguments: str, errors: IO[bytes] | int) -> Iterator[subprocess.Popen[bytes]]:
    """With pipes for its input and output. It is killed on leaving."""
    # -P and absolute paths: a Python file among the captures must not be imported.
    argv = [sys.executable, "-P", "-m", module, *arguments]
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    environment, pipe = _ENVIRONMENT | os.environ | {"PYTHONPATH": path}, subprocess.PIPE
    # In a session of its own it does not hear Ctrl-C, and so prints no traceback.
    with subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, stderr=errors, env=environment, start_new_session=True, pipesize=MIB
    ) as process:
        try:
            yield process
        finally:
            process.kill()
            # What a dead process did not read is flushed on closing, and must not pass for our own reader leaving.
            with suppress(BrokenPipeError):
                assert process.stdin
                process.stdin.close()
