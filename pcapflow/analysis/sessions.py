"""Resolve producer and consumer ids. A *session* is one producer or consumer on one connection and topic partition."""

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived, of_connection, pick
from pcapflow.analysis.pairing import latest
from pcapflow.analysis.quality import watched_until
from pcapflow.analysis.requests import ids, requests
from pcapflow.columns.wire import Array, mix
from pcapflow.model.partitions import whole_names
from pcapflow.pipeline.tables import Tables

_SUBSCRIBE_COLUMNS = [
    *("subscription", "subscription_type", "priority", "durable", "read_compacted"),
    *("key_shared_mode", "out_of_order"),
]


@derived
def versions(t: Tables) -> pd.DataFrame:
    """For each stream, `client` and `server` version as the handshake gave them, or null."""
    said = t.commands.dropna(subset="version").drop_duplicates(["stream", "from_client"]).set_index("stream")
    sides = {"client": said["from_client"], "server": ~said["from_client"]}
    return pd.DataFrame(
        {side: said["version"][rows].astype("str") for side, rows in sides.items()}, t.connections.index
    )


@derived
def consumer_sessions(t: Tables) -> pd.DataFrame:
    """One row a session: the columns of `producer_sessions`, and those of its SUBSCRIBE."""
    opened = _accepted(t, "SUBSCRIBE")[
        ["serial", "time_ns", "stream", "consumer_id", "name", "topic", *_SUBSCRIBE_COLUMNS]
    ]
    opened = opened.fillna({"priority": 0, "durable": 1, "out_of_order": 0})
    return _sessions(t, "consumer_id", opened, [t.deliveries, t.flows, t.acks], ["CLOSE_CONSUMER", "UNSUBSCRIBE"])


@derived
def producer_sessions(t: Tables) -> pd.DataFrame:
    """One row a session, labelled by its number.

    `announced` is false where the capture missed the PRODUCER: it then starts at its first frame, and name and
    topic are null unless stats gave them. `label` is the name without any `-seg-N`, or else endpoint and id.
    `end_ns` is the capture's end unless it has `ended`.
    """
    asked = _accepted(t, "PRODUCER")
    # The broker names a producer that brings no name.
    given = pd.Series(pick(t.commands["name"], asked["reply"].to_numpy()), asked.index)
    opened = asked[["serial", "time_ns", "stream", "producer_id", "topic"]].assign(name=given.fillna(asked["name"]))
    return _sessions(t, "producer_id", opened, [t.sends, t.receipts], ["CLOSE_PRODUCER"])


def consumer_of(t: Tables, table: pd.DataFrame) -> Array:
    """The row of `consumer_sessions` for each row of a table with `consumer_id`; -1 if there is none."""
    return _session_of(consumer_sessions(t), table, "consumer_id")


def producer_of(t: Tables, table: pd.DataFrame) -> Array:
    return _session_of(producer_sessions(t), table, "producer_id")


@derived
def deliveries(t: Tables) -> pd.DataFrame:
    """`deliveries`, with `session`. So too `flows` and `acks`."""
    return t.deliveries.assign(session=consumer_of(t, t.deliveries))


@derived
def flows(t: Tables) -> pd.DataFrame:
    return t.flows.assign(session=consumer_of(t, t.flows))


@derived
def acks(t: Tables) -> pd.DataFrame:
    return t.acks.assign(session=consumer_of(t, t.acks))


def _accepted(t: Tables, command: str) -> pd.DataFrame:
    asked = requests(t)
    return asked[(asked["command"] == command) & asked["error"].isna()]


def _keys(table: pd.DataFrame, id_column: str) -> Array:
    return mix(table["stream"], ids(table[id_column]))


def _session_of(sessions: pd.DataFrame, table: pd.DataFrame, id_column: str) -> Array:
    return latest(_keys(table, id_column), table["serial"], _keys(sessions, id_column), sessions["serial"])


def _last_heard_ns(t: Tables) -> Array:
    """For each stream, the last time that both sides were still talking."""
    heard: Array = np.minimum(*(ids(t.connections[f"{side}_last_ns"]) for side in ("client", "server")))
    return heard


def _give_names(t: Tables, sessions: pd.DataFrame, id_column: str) -> None:
    """Fill in what the broker's stats told of sessions that were not announced."""
    if not t.given_names:
        return
    places = sessions[["stream", id_column, "announced"]].itertuples(index=False)
    listed = [None if seen else t.given_names.get((id_column, stream, own)) for stream, own, seen in places]
    for column in sessions.columns.intersection(["name", "topic", "subscription", "subscription_type", "version"]):
        told = pd.Series([one and getattr(one, column) for one in listed], sessions.index, "str")
        sessions[column] = sessions[column].astype("str").fillna(told)


def _unannounced(id_column: str, opened: pd.DataFrame, traffic: list[pd.DataFrame]) -> pd.DataFrame:
    """The first frame of each id that was in use before anything opened it."""
    place = ["serial", "time_ns", "stream", id_column]
    # Bytes that waited behind a hole come late, so an id's first row need not be its first packet.
    firsts = pd.concat(
        [table.loc[table["serial"].groupby(_keys(table, id_column)).idxmin(), place] for table in traffic]
    )
    firsts = firsts.sort_values("serial", kind="stable").drop_duplicates(["stream", id_column])
    return firsts[_session_of(opened, firsts, id_column) < 0]


def _sessions(
    t: Tables, id_column: str, opened: pd.DataFrame, traffic: list[pd.DataFrame], closers: list[str]
) -> pd.DataFrame:
    missed = _unannounced(id_column, opened, traffic)
    sessions = pd.concat([opened.assign(announced=True), missed.assign(announced=False)])
    sessions = sessions.astype({id_column: "int64"} | dict.fromkeys(opened.select_dtypes("category"), "str"))
    sessions = sessions.sort_values(["serial", "stream", id_column], kind="stable", ignore_index=True)
    for column, source in (("client", "client"), ("host", "client_host"), ("broker", "server")):
        sessions[column] = of_connection(t, sessions, source).astype("str")
    sessions["host"] = pd.Series(of_connection(t, sessions, "real_client_host"), dtype="str").fillna(sessions["host"])
    sessions["version"] = versions(t)["client"].array.take(sessions["stream"].to_numpy())
    _give_names(t, sessions, id_column)
    wholes = whole_names(sessions[["name", "topic"]].dropna().itertuples(index=False, name=None))
    names = sessions["name"].map(wholes).astype("str").fillna(sessions["name"])
    sessions["label"] = names.fillna(sessions["client"] + "#" + sessions[id_column].astype("str"))
    return _with_ends(t, sessions, id_column, closers)


def _with_ends(t: Tables, sessions: pd.DataFrame, id_column: str, closers: list[str]) -> pd.DataFrame:
    """With `ended` and `end_ns`: at the first of a command that closes it, a reconnect, and its connection's close."""
    closes = t.commands[t.commands["command"].isin(closers)]
    closed_ns = closes["time_ns"].groupby(_session_of(sessions, closes, id_column)).min().astype("Int64")
    # A client keeps its ids when it reconnects, which ends a session whose connection died unseen.
    same = sessions.groupby(["host", id_column, "label", "topic"], dropna=False)
    reused = sessions["time_ns"].astype("Int64").groupby(same.ngroup()).shift(-1)
    # Two processes on one host can share a name and an id; then the first is still being acknowledged afterwards.
    reused = reused.where((reused >= _last_heard_ns(t)[sessions["stream"].to_numpy()]).fillna(False))
    end_ns = pd.Series(watched_until(t, t.connections["last_ns"])[sessions["stream"]], sessions.index, "Int64")
    sessions["ended"] = False
    for moments in (closed_ns.reindex(sessions.index), reused, pd.Series(of_connection(t, sessions, "closed_ns"))):
        end_ns = end_ns.mask((moments < end_ns).fillna(False), moments)
        sessions["ended"] |= moments.notna()
    return sessions.assign(end_ns=end_ns.astype("int64"))
