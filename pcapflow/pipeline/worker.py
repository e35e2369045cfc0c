"""Run `framed` in a second process, so that one core reassembles while the other decodes.

The same code sees the same blocks in the same order, so no result depends on it.
"""

import gc
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pcapflow.capture.files import File
from pcapflow.model.errors import InputError, explained
from pcapflow.model.limits import MIB
from pcapflow.pipeline.blocks import Reading
from pcapflow.pipeline.framed import Ending, Framed, framed
from pcapflow.pipeline.processes import cores, running

# Less than this is read before a second interpreter has started.
_WORTH_IT_BYTES = 16 * MIB
# Enough blocks for the worker to go on while the caller imports pandas.
_BLOCKS_AHEAD = 24


def pays(files: list[File]) -> bool:
    """Only files that any process can open by name will do: not a pipe, nor a descriptor under /dev."""
    named = all(file.rereadable for file in files)
    own = any(os.path.abspath(file.path).startswith(("/dev/fd/", "/dev/std", "/proc/")) for file in files)  # noqa: PTH100
    return (
        cores() > 1 and named and not own and sum(Path(file.path).stat().st_size for file in files) >= _WORTH_IT_BYTES
    )


def framed_elsewhere(
    files: list[File], reading: Reading, meanwhile: Callable[[], object]
) -> Generator[Framed | Ending, None, None]:
    """As `framed`. `meanwhile` is called once the worker is on its way."""
    with running(__name__, errors=subprocess.DEVNULL) as worker:
        assert worker.stdin and worker.stdout
        # If it is dead already, reading will say so.
        with suppress(BrokenPipeError):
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


def _serve() -> None:
    files, reading = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_caller, daemon=True).start()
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
    except Exception as error:
        ready.put(pickle.dumps((0, InputError(explained(error)))))
    ready.put(None)
    writer.join()


def _write(ready: "queue.Queue[bytes | None]") -> None:
    try:
        for message in iter(ready.get, None):
            sys.stdout.buffer.write(message)
            sys.stdout.buffer.flush()
    finally:
        os._exit(0)


def _end_with_caller() -> None:
    """A caller that is killed cannot end it, but its pipe closes."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    _serve()
