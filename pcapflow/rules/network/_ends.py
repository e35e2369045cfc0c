"""Group connections by their ends, and name those ends."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from pcapflow.model.words import listing

# What the client and the server of each service are called.
_ROLES = {"bookkeeper": ("broker", "bookie"), "pulsar": ("client", "broker")}


def by_shared_hosts(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Rows whose paths share a client or a server, directly or in a chain: one device can explain them all."""
    group = table["path"]
    while True:
        merged = group
        for end in ("client_host", "server"):
            merged = merged.groupby(table[end]).transform("min")
        if merged.equals(group):
            return (rows for _, rows in table.groupby(group))
        group = merged


def end_names(table: pd.DataFrame) -> tuple[str, str]:
    """The clients and the servers of these rows: `broker 10.1.0.10`, `bookies 10.2.0.22 and 10.2.0.23`."""
    services = set(table["service"].fillna(""))
    client, server = _ROLES.get(services.pop() if len(services) == 1 else "", ("host", "host"))
    client, server = (
        ("proxy" if table["from_proxy"].all() else client),
        ("proxy" if table["to_proxy"].all() else server),
    )
    return _hosts(client, table["client_host"]), _hosts(server, table["server_host"])


def _hosts(role: str, hosts: pd.Series) -> str:
    distinct = sorted(set(hosts))
    several = "proxies" if role == "proxy" else f"{role}s"
    return f"{several if len(distinct) > 1 else role} {listing(distinct, most=3)}"


def between(table: pd.DataFrame) -> str:
    return "between {} and {}".format(*end_names(table))


def senders_and_receivers(table: pd.DataFrame) -> tuple[str, str]:
    """Named as by `end_names`, for rows that have `from_client`."""
    clients, servers = end_names(table)
    if table["from_client"].nunique() > 1:
        return f"{clients} and {servers}", "each other"
    return (clients, servers) if table["from_client"].all() else (servers, clients)


def ends(table: pd.DataFrame) -> tuple[str, ...]:
    """The subjects of a fault of the path."""
    return (*sorted(set(table["client_host"])), *sorted(set(table["server"])))


def client_port(row: Any) -> str:
    return str(row.client).rpartition(":")[2]


def sentence(text: str) -> str:
    """For one that starts with the name of an end."""
    return text[0].upper() + text[1:]
