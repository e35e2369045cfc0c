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


def folded_grid(header: Sequence[str], rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """A grid too wide for that takes two lines a row: as few columns as need be on the first, and the rest below."""
    layouts = [grid(header, rows)]
    for cut in range(1, len(header)):
        above, below = (grid(header[part], [row[part] for row in rows]) for part in (slice(cut), slice(cut, None)))
        layouts.append([line for first, second in zip(above, below, strict=True) for line in (first, f"  {second}")])
    return min(layouts, key=lambda lines: max(width, *map(cell_len, lines)))
