"""Print a table for people, or for scripts."""

import csv
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TextIO

import click

from pcapflow.model.text import printable
from pcapflow.report.grid import grid

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@")


def plain_rows(table: "pd.DataFrame") -> Iterator[tuple[Any, ...]]:
    """Python's own values, with None for null."""
    return zip(*(table[name].astype(object).where(table[name].notna(), None).tolist() for name in table), strict=True)


def write_json(table: "pd.DataFrame", out: TextIO) -> None:
    lines = ",\n ".join(json.dumps(dict(zip(table.columns, row, strict=True))) for row in plain_rows(table))
    out.write(f"[{lines}]\n")


def csv_cell(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula. A leading apostrophe keeps it text."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def write_csv(header: Sequence[str], rows: Iterable[Sequence[Any]], out: TextIO) -> None:
    # Text is always quoted: where a spreadsheet splits at semicolons, a bare one would start a new cell.
    out.write(",".join(header) + "\n")
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(csv_cell, row) for row in rows)


def as_text(table: "pd.DataFrame", headings: Sequence[str] = ()) -> str:
    """Long names that many rows share become headings, and a column with nothing known is left out."""
    headings = [name for name in ("capture", *headings) if name in table] if headings else []
    body = table.drop(columns=headings)
    body = body.dropna(axis="columns", how="all") if headings else body
    header, *lines = grid(list(body.columns), [list(map(_text_cell, body.columns, row)) for row in plain_rows(body)])
    if not headings:
        return "\n".join([click.style(header, bold=True), *lines])
    blocks: defaultdict[tuple[Any, ...], list[str]] = defaultdict(list)
    for values, line in zip(plain_rows(table[headings]), lines, strict=True):
        blocks[values].append(f"  {line}")
    parts = [click.style(f"  {header}", bold=True)]
    for values, own in blocks.items():
        known = [
            f"{name.replace('_', ' ')} {_text_cell(name, v)}"
            for name, v in zip(headings, values, strict=True)
            if v is not None
        ]
        parts += ["", click.style(", ".join(known) or "names not captured", bold=True), *own]
    return "\n".join(parts)


def _text_cell(column: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1%}" if column == "share" else f"{value:,.{3 if column.endswith('_s') else 1}f}"
    return "-" if value is None else printable(str(value))
