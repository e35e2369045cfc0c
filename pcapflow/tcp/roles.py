"""Tell client from server, and write a connection's row."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from pcapflow.model.ports import SERVICE_PORTS
from pcapflow.tcp.connection import Connection, Endpoint
from pcapflow.tcp.half import ORIGIN, Half


def endpoint_name(endpoint: Endpoint) -> str:
    address, port = endpoint
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def client_sides(connections: list[Connection], known_sides: Iterable[int | None]) -> list[int]:
    """Where a side is not known, go by what the other connections and the ports say."""
    known = list(known_sides)
    servers = {c.ends[1 - side] for c, side in zip(connections, known, strict=True) if side is not None}
    uses = Counter(end for connection in connections for end in connection.ends)

    def serves(end: Endpoint) -> tuple[bool, bool, int, int]:
        return end in servers, end[1] in SERVICE_PORTS, uses[end], -end[1]

    return [
        int(serves(connection.ends[0]) > serves(connection.ends[1])) if side is None else side
        for connection, side in zip(connections, known, strict=True)
    ]


def connection_row(connection: Connection, client_side: int) -> dict[str, Any]:
    closed_by, closed_ns = connection.closed or (None, None)
    row: dict[str, Any] = {
        "serial": connection.first_serial,
        "time_ns": connection.first_ns,
        "stream": connection.stream,
        "last_serial": connection.last_serial or connection.first_serial,
        "last_ns": connection.last_ns if connection.last_serial else connection.first_ns,
        "opened": connection.client_side is not None,
        "established": connection.established,
        "closed_by": closed_by,
        "closed_ns": closed_ns,
        "packets": connection.duplicates + sum(half.packets for half in connection.halves),
        "duplicates": connection.duplicates,
        "copy_of": connection.copy_of,
        "max_idle_s": connection.silences.longest_ns / 1e9,
        "missed_bytes": connection.missed_bytes,
        "cut_bytes": connection.cut_bytes,
        "cut_packets": connection.cut_packets,
    }
    for role, side in (("client", client_side), ("server", 1 - client_side)):
        row[role], row[f"{role}_host"] = endpoint_name(connection.ends[side]), connection.ends[side][0]
        row |= {f"{role}_{name}": value for name, value in _half_columns(connection.halves[side]).items()}
    return row


def _half_columns(half: Half) -> dict[str, Any]:
    return {
        "packets": half.packets,
        "segments": half.segments,
        "seq": half.base,
        "bytes": max(0, half.data_end(half.high) - ORIGIN),
        "ttl": half.ttl,
        "last_ns": half.last_ns,
        "rtt_s": None if half.rtt_ns is None else half.rtt_ns / 1e9,
    }
