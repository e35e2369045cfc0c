"""Print a table for people, or for scripts."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TextIO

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


def text_lines(table: "pd.DataFrame") -> list[str]:
    return grid(list(table.columns), [[_text_cell(value) for value in row] for row in plain_rows(table)])


def _text_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.3f}"
    return "-" if value is None else printable(str(value))
