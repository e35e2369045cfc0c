"""Do two things at once, on two cores. Threads would not: both the engine and an import hold Python's lock."""

import atexit
import ctypes
import os
import pickle
import signal
import sys
from collections.abc import Callable
from typing import BinaryIO, TypeVar

from pcapflow.model.errors import InputError, explained

T = TypeVar("T")
_PR_SET_PDEATHSIG = 1


def in_parallel(work: Callable[[], T], meanwhile: Callable[[], object]) -> T:
    """The result of `work`, which a forked process does while this one does `meanwhile`. It should be small."""
    # Only on Linux is it safe to go on after a fork.
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2:
        return work()
    # The result goes through a file in memory, since a pipe would take it in a thousand turns.
    with open(os.memfd_create("result"), "w+b") as file:  # noqa: PTH123
        done, telling = os.pipe()
        if not (child := os.fork()):
            _serve(work, file, telling)
        try:
            os.close(telling)
            meanwhile()
            if not os.read(done, 1):
                raise InputError("the process that read the capture died. Is memory short?")
        finally:
            os.close(done)
            os.kill(child, signal.SIGKILL)
            # Freeing its memory takes a while, which nothing need wait for.
            atexit.register(os.waitpid, child, 0)
        file.seek(0)
        result: T | InputError = pickle.load(file)
    if isinstance(result, InputError):
        raise result
    return result


def _serve(work: Callable[[], object], file: BinaryIO, telling: int) -> None:
    """It never returns, so that nothing of the caller's is flushed or cleaned up twice."""
    try:
        # A parent that is killed cannot end its child.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        try:
            result = work()
        except Exception as error:
            result = InputError(explained(error))
        pickle.dump(result, file, pickle.HIGHEST_PROTOCOL)
        file.flush()
        os.write(telling, b"!")
    finally:
        os._exit(0)
