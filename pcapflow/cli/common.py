"""What the commands share: arguments, progress, warnings and the printing of tables."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pcapflow.model.text import printable

if TYPE_CHECKING:
    import pandas as pd

    from pcapflow.api import Capture

# Smaller files are read before a bar could be noticed.
_PROGRESS_FROM_BYTES = 8 << 20

files_argument = click.argument("files", nargs=-1, required=True, metavar="FILE...")
format_option = click.option(
    "--format",
    "style",
    type=click.Choice(["text", "json", "csv"]),
    default="text",
    show_default=True,
    help="Text for people; JSON or CSV for scripts.",
)


def drop_output() -> None:
    """The reader has closed the pipe. Python would complain when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"pcapflow: warning: {printable(warning)}", err=True)


@contextmanager
def progress(files: Iterable[str]) -> Iterator[Callable[[int], object] | None]:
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


def load(files: Iterable[str]) -> "Capture":
    from pcapflow import api

    with progress(files) as on_read:
        capture = api.load(files, on_read=on_read)
    warn(capture.warnings)
    return capture


def load_for_table(files: Iterable[str]) -> "Capture":
    """A table has no place to say that its counts are low, so that goes to standard error."""
    from pcapflow.rules.overview import undercounts

    capture = load(files)
    warn(f"{t.name}: {line}" for t in capture.points for line in undercounts(t))
    return capture


def print_table(
    table: "pd.DataFrame", style: str, empty: str, for_scripts: Sequence[str] = (), headings: Sequence[str] = ()
) -> None:
    """`empty` is said where there are no rows.

    In text, the columns `for_scripts` are left out, and the rows stand in blocks under their values of `headings`.
    """
    from pcapflow.report import tables

    if style == "json":
        tables.write_json(table, sys.stdout)
    elif style == "csv":
        tables.write_csv(list(table.columns), tables.plain_rows(table), sys.stdout)
    else:
        click.echo(empty if table.empty else tables.as_text(table.drop(columns=list(for_scripts)), headings))
