"""Time and memory of one command."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class Measure(NamedTuple):
    seconds: float
    megabytes: float


class FailedError(Exception):
    """The time of a command that did not do its work says nothing."""


def measure(arguments: list[str], *, first_line: bool = False) -> Measure:
    """`first_line` closes the output after one line, as `head -1` does, and still waits for the command to end."""
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        output = subprocess.PIPE if first_line else subprocess.DEVNULL
        process = subprocess.Popen(arguments, stdout=output, stderr=errors)
        line = b""
        if process.stdout:
            with process.stdout:
                line = process.stdout.readline()
        # The peak that wait4 gives is that of the largest among the process and the children that it waited for.
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        said = errors.read().decode(errors="replace")
    if "Traceback" in said or not (line if first_line else process.returncode == 0):
        raise FailedError(f"{' '.join(arguments)} ended with status {process.returncode}: {said.strip()}")
    return Measure(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
