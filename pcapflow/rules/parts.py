"""Build the parts of a result from rows of the tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.senders import sent_by_client, was_answered
from pcapflow.model.finding import Evidence, Scope, Series
from pcapflow.model.ids import Connection, Endpoint, SubscriptionId
from pcapflow.model.merging import Names
from pcapflow.model.metrics import Distinct, Total, Unit
from pcapflow.pipeline.tables import Tables

# A chart gains nothing from more points.
_MAX_POINTS = 200


def cite(t: Tables, row: Any, note: str, follow: bool = False) -> Evidence:
    """`row` is a row of any table."""
    return cite_packet(t, row.stream, row.serial, row.time_ns, note, follow)


def cite_packet(t: Tables, stream: Any, serial: Any, time_ns: Any, note: str, follow: bool = False) -> Evidence:
    file, packet = t.locate(int(serial))
    ends = connection(t, stream)
    from_client, answered = sent_by_client(t, int(stream), int(serial)), was_answered(t, int(serial))
    return Evidence(
        file, packet, int(time_ns), note, int(stream), ends.client, ends.server, follow, from_client, answered
    )


def first_row(table: Any) -> Any:
    """A table's first row, as a named tuple. A row taken with `iloc` can turn nanoseconds into floats."""
    return next(table.iloc[:1].itertuples())


def last_row(table: Any) -> Any:
    return first_row(table.iloc[-1:])


@derived
def _ends(t: Tables) -> tuple[list[str], list[str]]:
    return t.connections["client"].tolist(), t.connections["server"].tolist()


def connection(t: Tables, stream: Any) -> Connection:
    clients, servers = _ends(t)
    return Connection(Endpoint.parse(clients[int(stream)]), Endpoint.parse(servers[int(stream)]))


def connections(t: Tables, streams: Iterable[Any]) -> tuple[Connection, ...]:
    return tuple(connection(t, stream) for stream in np.unique(np.fromiter(streams, np.int64)).tolist())


def endpoints(*columns: Iterable[str]) -> Names[Endpoint]:
    """The hosts or ports in those columns, each column in order."""
    return Names(Endpoint.parse(text) for column in columns for text in sorted(set(column)))


def connection_count(t: Tables, streams: Iterable[Any]) -> Distinct:
    """A port that is used again counts again."""
    distinct = np.unique(np.fromiter(streams, np.int64))
    ends = pd.Series([connection(t, stream) for stream in distinct.tolist()], dtype=object)
    return Distinct.among(zip(ends, ends.groupby(ends, sort=False).cumcount().tolist(), strict=True))


def total(t: Tables, rows: pd.DataFrame, column: str = "", unit: Unit = Unit.COUNT, at_least: bool = False) -> Total:
    """The sum of that column, or else the number of rows. They need a `stream`."""
    weights = rows[column] if column else pd.Series(1, rows.index)
    by_connection: dict[Connection, float] = {}
    for stream, number in weights.groupby(rows["stream"].to_numpy()).sum().items():
        ends = connection(t, stream)
        by_connection[ends] = by_connection.get(ends, 0) + int(number)
    return Total.over(by_connection, unit, bool(at_least))


def scope(
    t: Tables,
    start_ns: Any,
    end_ns: Any,
    streams: Iterable[Any] = (),
    topics: Iterable[Any] = (),
    subscriptions: Iterable[SubscriptionId] = (),
    sufferers: Iterable[Connection] = (),
) -> Scope:
    """Hosts and connections are those of `streams`. Null topics are left out."""
    distinct = np.unique(np.fromiter(streams, np.int64))
    ends = connections(t, distinct)
    hosts = {end.host for own in ends for end in (own.client, own.server)}
    return Scope(
        int(start_ns),
        int(end_ns),
        hosts=tuple(sorted({*hosts, *t.connections["real_client_host"].take(distinct).dropna()})),
        connections=ends,
        sufferers=tuple(dict.fromkeys(sufferers)),
        topics=tuple(sorted({topic for topic in topics if isinstance(topic, str)})),
        subscriptions=tuple(sorted(set(subscriptions), key=str)),
    )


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
