"""Align rows of text in columns."""

import re
from collections.abc import Sequence

from rich.cells import cell_len

_NUMBER = re.compile(r"|-|-?[\d,]+(\.\d+)?( ?(s|ms|%)| of [\d,]+)?")


def grid(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Columns of numbers stand to the right. No cell is wrapped or cut, so every line can be searched and copied."""
    columns = []
    for name, *cells in zip(header, *rows, strict=True):
        numeric = all(_NUMBER.fullmatch(cell) for cell in set(cells)) and any(cell != "-" for cell in cells)
        sizes = [cell_len(cell) for cell in (name, *cells)]
        width = max(sizes)
        padded = zip((name, *cells), (" " * (width - size) for size in sizes), strict=True)
        columns.append([pad + cell if numeric else cell + pad for cell, pad in padded])
    return ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]
