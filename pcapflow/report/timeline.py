"""Draw the buckets of a timeline as sparklines and bars on one axis."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import click
import numpy as np
import pandas as pd

from pcapflow.analysis.timeline import Axis, during
from pcapflow.model.finding import Finding
from pcapflow.model.text import printable
from pcapflow.model.words import clock, listing, period
from pcapflow.report.as_text import COLOURS
from pcapflow.report.canvas import Canvas

# The unit of each row's peak. A count is shown as a rate if its unit ends in /s.
_UNITS = {
    "published": "msg/s",
    "delivered": "msg/s",
    "acknowledged": "msg/s",
    "bookie_adds": "adds/s",
    "errors": "a column",
    "retransmissions": "a column",
    "resets": "a column",
    "new_connections": "a column",
    "open_connections": "open",
    "longest_silence_s": "s",
}
_LABEL, _PEAK = len("cumulative-ack-on-shared "), len(" 100,000 a column")
_LEVELS = " ▁▂▃▄▅▆▇█"
_TICK_COLUMNS = 15


def columns(canvas: Canvas) -> int:
    """How many buckets fit on a line."""
    return canvas.width - _LABEL - _PEAK


def draw(tables: dict[str, pd.DataFrame], axis: Axis, findings: Sequence[Finding], canvas: Canvas) -> Iterator[str]:
    """`tables` has the buckets of each capture point. More than fit go on in further panels, at the same scale."""
    rows: list[tuple[str, str, str, str | None]] = []  # label, strokes, peak, colour
    notes = []
    for name, table in tables.items():
        shown = [column for column in _UNITS if table[column].any()]
        rows += [(printable(name), "", "", None)] * (len(tables) > 1)
        rows += [(_label(column), *_sparkline(table[column], _UNITS[column], axis), None) for column in shown]
        for words, known in (("None", True), ("Not visible (TLS, cut packets or one direction only)", False)):
            if rest := [_label(c) for c in _UNITS if c not in shown and table[c].notna().any() == known]:
                notes.append(f"{f'{name}: ' * (len(tables) > 1)}{words}: {listing(rest, len(_UNITS))}.")
    rows += [("Findings", "", "", None)] * bool(findings)
    for rule in dict.fromkeys(finding.rule for finding in findings):
        own = [finding for finding in findings if finding.rule == rule]
        worst = min((finding.severity for finding in own), key=lambda severity: severity.rank)
        role = worst.value if any(finding.caused_by is None for finding in own) else "consequence"
        rows.append((rule, "".join(np.where(during(axis, own), "█", " ")), role, COLOURS[worst]))

    when = period(axis.start_ns, axis.start_ns + axis.buckets * axis.interval_ns)
    step = f"{axis.interval_ns / 1e9:,g} s" if axis.interval_ns >= 10**9 else f"{axis.interval_ns / 1e6:g} ms"
    yield from canvas.wrap(f"{when}. A column is {step}. Each row goes from 0 (blank) to the peak on its right.")
    width = min(columns(canvas), axis.buckets)
    for at in range(0, axis.buckets, width):
        yield ""
        for label, strokes, peak, colour in rows:
            if strokes:
                bar = click.style(canvas.drawn(strokes[at : at + width].ljust(width)), fg=colour)
                yield f"{label:{_LABEL}}{bar} {peak}"
            else:
                yield from (click.style(line, bold=True) for line in canvas.wrap(label))
        yield from _ruler(axis, at, min(width, axis.buckets - at), canvas)
    if any("?" in strokes for _, strokes, _, _ in rows):
        notes.append("? marks time that no file covers.")
    yield from [""] * bool(notes)
    yield from (line for note in notes for line in canvas.wrap(printable(note)))


def _label(column: str) -> str:
    return column.removesuffix("_s").replace("_", " ")


def _sparkline(column: pd.Series, unit: str, axis: Axis) -> tuple[str, str]:
    """Anything above 0 leaves a mark."""
    values = column.to_numpy(float, na_value=np.nan)
    peak = np.nanmax(values)
    levels = np.nan_to_num(np.ceil(values / peak * (len(_LEVELS) - 1)), nan=len(_LEVELS)).astype(int)
    peak /= axis.interval_ns / 1e9 if unit.endswith("/s") else 1
    return "".join(np.array([*_LEVELS, "?"])[levels]), f"{peak:{',.0f' if peak >= 10 else '.2g'}} {unit}"


def _ruler(axis: Axis, at: int, width: int, canvas: Canvas) -> Iterator[str]:
    times = axis.starts_ns[at : at + width].tolist()
    ticks = [n for n, time_ns in enumerate(times) if time_ns // axis.interval_ns % _TICK_COLUMNS == 0] or [0]
    yield " " * _LABEL + canvas.drawn("".join("┬" if n in ticks else "─" for n in range(width)))
    line = "UTC"
    for n in ticks:
        if axis.interval_ns * axis.buckets > 86400 * 10**9:
            form = "%Y-%m-%d" if axis.interval_ns >= 86400 * 10**9 else "%m-%d %H:%M"
            text = f"{datetime.fromtimestamp(times[n] // 10**9, UTC):{form}}"
        else:
            text = clock(times[n], milliseconds=bool(axis.interval_ns % 10**9))
        line = line.ljust(_LABEL + n) + text
    yield line
