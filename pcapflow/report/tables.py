"""Print a table for people, or for scripts."""

import csv
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TextIO

import click

from pcapflow.model.errors import InputError
from pcapflow.model.selection import HostNames, split_endpoint
from pcapflow.model.text import printable
from pcapflow.report.grid import grid

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@")
_ADDRESS_COLUMNS = ("client", "server", "host", "bookie", "broker", "peer")


def ordered(table: "pd.DataFrame", columns: str) -> "pd.DataFrame":
    """By `COLUMN,-COLUMN`. Nulls come last either way."""
    typed = [name.strip().lower() for name in columns.split(",")]
    rising = {name.lstrip("+-"): not name.startswith("-") for name in typed}
    for name in rising:
        if name not in table:
            raise InputError(f"--sort: there is no column {name!r}. The columns are {', '.join(table.columns)}")
    return table.sort_values(list(rising), ascending=list(rising.values()), kind="stable", key=_natural)


def _natural(column: "pd.Series") -> "pd.Series":
    """`worker-2` comes before `worker-10`, and likewise in addresses."""
    if column.dtype.kind != "O":
        return column
    return column.astype("str").str.replace(r"\d+", lambda digits: digits[0].zfill(20), regex=True)


def with_host_names(table: "pd.DataFrame", names: HostNames, beside: bool) -> "pd.DataFrame":
    """Names stand `beside` addresses, or else in new columns such as `client_name`."""
    for column in table.columns.intersection(list(_ADDRESS_COLUMNS)) if names else ():
        own = table[column].astype("str")
        known = {at: names[host][0] for at in own.dropna().unique() if (host := split_endpoint(at)[0]) in names}
        name = own.map(known).astype("str")
        table = table.assign(**{column: (own + " (" + name + ")").fillna(own)} if beside else {f"{column}_name": name})
    return table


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
    write_csv_cells(header, (map(csv_cell, row) for row in rows), out)


def write_csv_cells(header: Sequence[str], rows: Iterable[Iterable[Any]], out: TextIO) -> None:
    """For rows whose text has been through `csv_cell`."""
    # Text is always quoted: where a spreadsheet splits at semicolons, a bare one would start a new cell.
    out.write(",".join(header) + "\n")
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(rows)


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
