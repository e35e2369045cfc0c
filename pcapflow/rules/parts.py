"""Build the parts of a finding from rows of the tables."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pcapflow.analysis.senders import sent_by_client, was_answered
from pcapflow.model.finding import Evidence, Scope, Series, Table
from pcapflow.model.text import printable
from pcapflow.pipeline.tables import Tables

# A reader takes in about this many rows, and a chart gains nothing from more points.
_MAX_ROWS = 8
_MAX_POINTS = 200


def cite(t: Tables, row: Any, note: str, follow: bool = False) -> Evidence:
    """`row` is a row of any table."""
    return cite_packet(t, row.stream, row.serial, row.time_ns, note, follow)


def cite_packet(t: Tables, stream: Any, serial: Any, time_ns: Any, note: str, follow: bool = False) -> Evidence:
    file, packet = t.locate(int(serial))
    client, server = (t.connections.at[int(stream), side] for side in ("client", "server"))
    from_client, answered = sent_by_client(t, int(stream), int(serial)), was_answered(t, int(serial))
    return Evidence(file, packet, int(time_ns), note, int(stream), client, server, follow, from_client, answered)


def first_row(table: Any) -> Any:
    """A table's first row, as a named tuple. A row taken with `iloc` can turn nanoseconds into floats."""
    return next(table.iloc[:1].itertuples())


def last_row(table: Any) -> Any:
    return first_row(table.iloc[-1:])


def connection_names(t: Tables, streams: Iterable[Any]) -> tuple[str, ...]:
    rows = t.connections.loc[np.unique(np.fromiter(streams, np.int64))]
    return tuple(f"{client}>{server}" for client, server in zip(rows["client"], rows["server"], strict=True))


def scope(
    t: Tables,
    start_ns: Any,
    end_ns: Any,
    streams: Iterable[Any] = (),
    topics: Iterable[Any] = (),
    subscriptions: Iterable[str] = (),
    sufferers: Iterable[str] = (),
) -> Scope:
    """Hosts and connections are those of `streams`. Null topics are left out."""
    rows = t.connections.loc[np.unique(np.fromiter(streams, np.int64))]
    return Scope(
        int(start_ns),
        int(end_ns),
        hosts=tuple(sorted({*rows["client_host"], *rows["server_host"], *rows["real_client_host"].dropna()})),
        connections=connection_names(t, rows["stream"]),
        sufferers=tuple(sufferers),
        topics=tuple(sorted({topic for topic in topics if isinstance(topic, str)})),
        subscriptions=tuple(sorted(set(subscriptions))),
    )


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Put the rows that matter first: a long table is cut. None shows as a dash."""
    cells = [tuple(_cell(value) for value in row) for row in rows]
    if len(cells) > _MAX_ROWS:
        cells[_MAX_ROWS - 1 :] = [(f"and {len(cells) - _MAX_ROWS + 1:,} more", *[""] * (len(header) - 1))]
    return Table(tuple(header), tuple(cells))


def _cell(value: object) -> str:
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return "-" if value is None else printable(str(value))


def series(name: str, x: Any, y: Any) -> Series:
    """Thinned to what a chart can show, keeping the lowest, highest and last `y` of each stretch."""
    xs, ys = np.asarray(x), np.asarray(y, float)
    known = np.isfinite(ys)
    xs, ys = xs[known], ys[known]
    if len(ys) > _MAX_POINTS:
        stretches = np.array_split(np.arange(len(ys)), _MAX_POINTS // 3)
        rows = np.union1d([0], [own[[ys[own].argmin(), ys[own].argmax(), -1]] for own in stretches])
        xs, ys = xs[rows], ys[rows]
    return Series(name, tuple((xs.round(3) if xs.dtype.kind == "f" else xs).tolist()), tuple(ys.round(4).tolist()))
