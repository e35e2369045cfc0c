"""The arguments that say what to read. Commands get them as one `inputs`."""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pcapflow.cli.common import warn

if TYPE_CHECKING:
    from pcapflow.api import Capture
    from pcapflow.pipeline.blocks import Pipeline

Command = Callable[..., None]

# Smaller files are read before a bar could be noticed.
_PROGRESS_FROM_BYTES = 8 << 20


@dataclass(frozen=True)
class Inputs:
    files: tuple[str, ...]

    def load(self) -> "Capture":
        from pcapflow import api

        with _progress(self.files) as on_read:
            capture = api.load(self.files, on_read=on_read)
        warn(capture.warnings)
        return capture

    def load_for_table(self) -> "Capture":
        """A table has no place to say that its counts are low, so that goes to standard error."""
        from pcapflow.rules.overview import undercounts

        capture = self.load()
        warn(f"{t.name}: {line}" for t in capture.points for line in undercounts(t))
        return capture

    @contextmanager
    def pipelines(self) -> Iterator[list["Pipeline"]]:
        """One for each capture point, for commands that print as they read."""
        from pcapflow.capture.files import capture_points
        from pcapflow.pipeline.blocks import Pipeline, Reading

        # On a terminal the lines are their own progress, and a bar would cut through them.
        with (
            capture_points(self.files) as points,
            nullcontext() if sys.stdout.isatty() else _progress(self.files) as on_read,
        ):
            yield [Pipeline(point, Reading(on_read)) for point in points]


def reads_captures(command: Command) -> Command:
    @click.argument("files", nargs=-1, required=True, metavar="FILE...")
    @functools.wraps(command)
    def with_inputs(**arguments: Any) -> None:
        own = {field.name: arguments.pop(field.name) for field in fields(Inputs) if field.name in arguments}
        command(inputs=Inputs(**own), **arguments)

    return with_inputs


@contextmanager
def _progress(files: tuple[str, ...]) -> Iterator[Callable[[int], object] | None]:
    """A function to tell of bytes read. It draws a bar for a long read, on a terminal only."""
    sizes = [Path(file).stat().st_size if os.path.isfile(file) else None for file in files]  # noqa: PTH113
    total = None if None in sizes else sum(filter(None, sizes))
    if not sys.stderr.isatty() or (total is not None and total < _PROGRESS_FROM_BYTES):
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("Reading", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda size: bar.advance(task, size)
