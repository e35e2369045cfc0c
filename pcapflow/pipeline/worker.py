"""Run `framed` in a second process, so that one core reassembles while the other decodes.

The same code sees the same blocks in the same order, so no result depends on it. It is a plain subprocess: `fork` is
unsafe in a notebook's threads, and `multiprocessing` would run the caller's script again.
"""

import gc
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Generator
from dataclasses import replace
from pathlib import Path

from pcapflow.capture.files import File
from pcapflow.model.errors import InputError
from pcapflow.model.limits import MIB
from pcapflow.pipeline.blocks import Reading
from pcapflow.pipeline.framed import Ending, Framed, framed

# Less than this is read before a second interpreter has started.
_WORTH_IT_BYTES = 16 * MIB
# Enough blocks for the worker to go on while the caller imports pandas.
_BLOCKS_AHEAD = 24
_ENVIRONMENT = {
    # glibc would hand each block's buffers back to the kernel, and fault them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 * MIB),
    "MALLOC_TRIM_THRESHOLD_": str(128 * MIB),
    "OPENBLAS_NUM_THREADS": "1",
}


def pays(files: list[File]) -> bool:
    """Only files that any process can open by name will do: not a pipe, nor a descriptor under /dev."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    named = all(file.path != "-" and Path(file.path).is_file() for file in files)
    own = any(os.path.abspath(file.path).startswith(("/dev/fd/", "/dev/std", "/proc/")) for file in files)  # noqa: PTH100
    return cores > 1 and named and not own and sum(Path(file.path).stat().st_size for file in files) >= _WORTH_IT_BYTES


def framed_elsewhere(
    files: list[File], reading: Reading, meanwhile: Callable[[], object]
) -> Generator[Framed | Ending, None, None]:
    """As `framed`. `meanwhile` is called once the worker is on its way."""
    argv = [sys.executable, "-P", "-m", __name__]
    environment = _ENVIRONMENT | os.environ | {"PYTHONPATH": os.pathsep.join(entry or "." for entry in sys.path)}
    # In a process group of its own it never sees Ctrl-C. We end it, and if we are killed, its next write does.
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, env=environment, process_group=0, pipesize=MIB) as worker:
        assert worker.stdin and worker.stdout
        try:
            pickle.dump((files, replace(reading, on_read=None)), worker.stdin)
            worker.stdin.flush()
            meanwhile()
            item = None
            while not isinstance(item, Ending):
                try:
                    size, item = pickle.load(worker.stdout)
                except (EOFError, pickle.UnpicklingError):
                    raise InputError(f"{files[0].name}: the process that read it died. Is memory short?") from None
                if isinstance(item, InputError):
                    raise item
                if reading.on_read:
                    reading.on_read(size)
                yield item
        finally:
            worker.kill()


def _serve() -> None:
    files, reading = pickle.load(sys.stdin.buffer)
    # Blocks make no cycles, and a million connections make each sweep slow.
    gc.disable()
    sizes: list[int] = []
    ready: queue.Queue[bytes | None] = queue.Queue(_BLOCKS_AHEAD)
    writer = threading.Thread(target=_write, args=(ready,), daemon=True)
    writer.start()
    try:
        for item in framed(files, replace(reading, on_read=sizes.append)):
            ready.put(pickle.dumps((sum(sizes), item), pickle.HIGHEST_PROTOCOL))
            sizes.clear()
    except InputError as error:
        ready.put(pickle.dumps((0, error)))
    ready.put(None)
    writer.join()


def _write(ready: "queue.Queue[bytes | None]") -> None:
    try:
        for message in iter(ready.get, None):
            sys.stdout.buffer.write(message)
            sys.stdout.buffer.flush()
    except BrokenPipeError:
        os._exit(0)


if __name__ == "__main__":
    _serve()
