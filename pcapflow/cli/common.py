"""What the commands share: warnings, and the printing of tables."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from pcapflow.model.text import printable

if TYPE_CHECKING:
    import pandas as pd


format_option = click.option(
    "--format",
    "style",
    type=click.Choice(["text", "json", "csv"]),
    default="text",
    show_default=True,
    help="Text for people; JSON or CSV for scripts.",
)

secrets_option = click.option(
    "--show-secrets",
    "reveal",
    is_flag=True,
    help="Print tokens, master keys, payloads, properties and message keys. Keep the output private.",
)


def drop_output() -> None:
    """The reader has closed the pipe. Python would complain when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"pcapflow: warning: {printable(warning)}", err=True)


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
