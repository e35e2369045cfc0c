"""What the commands share: warnings, and the printing of tables."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import click

from pcapflow.model.text import printable
from pcapflow.model.words import count

if TYPE_CHECKING:
    import pandas as pd

Command = Callable[..., None]

# What `inputs` leaves in the context for `print_table`: names for addresses, and what to say if there are no rows.
HOST_NAMES, NOTHING_SELECTED = "pcapflow.host_names", "pcapflow.nothing_selected"
# About two screens. More would scroll the first rows, which matter most, out of reach.
_TERMINAL_ROWS = 100

style_option = click.option(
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


def format_option(command: Command) -> Command:
    """`style_option`, with the `--sort` and `--limit` that `print_table` obeys."""

    def keep(ctx: click.Context, param: click.Parameter, value: object) -> None:
        ctx.meta[f"pcapflow.{param.name}"] = value

    sort = click.option(
        "--sort",
        metavar="COLUMNS",
        callback=keep,
        expose_value=False,
        help="Order by these, separated by commas. -COLUMN puts the largest first.",
    )
    limit = click.option(
        "--limit",
        type=click.IntRange(min=0),
        metavar="N",
        callback=keep,
        expose_value=False,
        help=f"Print the first N rows; 0 is all. Text on a terminal stops at {_TERMINAL_ROWS}.",
    )
    return style_option(sort(limit(command)))


def drop_output() -> None:
    """The reader has closed the pipe. Python would complain when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"pcapflow: warning: {printable(warning)}", err=True)


def print_table(
    table: "pd.DataFrame",
    style: str,
    empty: str,
    for_scripts: Sequence[str] = (),
    headings: Sequence[str] = (),
    layout: "Callable[[pd.DataFrame], str] | None" = None,
    worst: str = "",
) -> None:
    """`empty` is said where there are no rows.

    In text, the columns `for_scripts` are left out, and the rows stand in blocks under their values of `headings`;
    or `layout` makes the text. `worst` is the order, as for `--sort`, of a table too long for a terminal.
    """
    from pcapflow.report.formats.spreadsheet import write_csv
    from pcapflow.report.host_names import named_table
    from pcapflow.report.tables.as_text import as_text
    from pcapflow.report.tables.rows import ordered, plain_rows, write_json

    asked = click.get_current_context().meta
    table = named_table(table, asked.get(HOST_NAMES, {}), beside=style == "text")
    order, limit = asked.get("pcapflow.sort"), asked.get("pcapflow.limit")
    if limit is None and style == "text" and len(table) > _TERMINAL_ROWS and sys.stdout.isatty():
        order, limit = order or worst, _TERMINAL_ROWS
    if order:
        table = ordered(table, order)
    shown = table.iloc[: limit or None]
    nothing = asked.get(NOTHING_SELECTED) if table.empty else None
    if style == "json":
        write_json(shown, sys.stdout)
    elif style == "csv":
        write_csv(list(shown.columns), plain_rows(shown), sys.stdout)
    elif table.empty:
        click.echo(printable(nothing) if nothing else empty)
    else:
        # Blocks would undo an order that was asked for.
        blocks = () if asked.get("pcapflow.sort") else headings
        click.echo(layout(shown) if layout else as_text(shown.drop(columns=list(for_scripts)), blocks))
        if more := len(table) - len(shown):
            first = f"these come first by --sort {order}" if order else "--sort COLUMN chooses which come first"
            click.echo(f"\n{count(more, 'more row')}. --limit 0 prints all; {first}.")
    if nothing and style != "text":
        warn([nothing])
