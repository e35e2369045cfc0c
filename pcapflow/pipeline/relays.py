"""A capture on a proxy holds each frame twice: between client and proxy, and between proxy and broker.

The tables keep the first of these legs, which has the client's own address and shows what it felt.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from pcapflow.columns.wire import Array, mix
from pcapflow.pipeline.tables import Tables

# A proxy passes a frame on at once, unless the other side has stopped reading.
_MAX_LAG_NS = 5 * 10**9
# The column by which a table names rows of another.
_REFERENCES = {"replicated": ("send", "sends"), "batch_keys": ("delivery", "deliveries")}
_OF_SESSIONS = ("sends", "receipts", "deliveries", "flows", "acks", "hash_ranges", *_REFERENCES)


def without_relayed_frames(t: Tables) -> Tables:
    relays = _relays(t)
    if relays.empty:
        return t
    kept = {name: ~getattr(t, name)["stream"].isin(relays.index) for name in _OF_SESSIONS}
    # Handshakes and pings stay: they tell of that leg.
    named = t.commands[["request_id", "producer_id", "consumer_id"]].notna().any(axis=1)
    kept["commands"] = ~(t.commands["stream"].isin(relays.index) & named)
    tables = {name: getattr(t, name)[rows].reset_index(drop=True) for name, rows in kept.items()}
    for name, (column, target) in _REFERENCES.items():
        tables[name][column] = (kept[target].to_numpy().cumsum() - 1)[tables[name][column]]
    return replace(t, connections=t.connections.assign(relays=relays.astype("Int32")), **tables)


def _relays(t: Tables) -> pd.Series:
    """For each stream from a proxy to a broker, the stream to that proxy whose frames it passes on."""
    c = t.connections[t.connections["protocol"] == "pulsar"]
    client, server = (c[side].astype("str") for side in ("client_host", "server_host"))
    back_proxy = client[client.isin(server) & (client != server)]
    if back_proxy.empty:
        return pd.Series()
    front, back = (_passing(t, proxy) for proxy in (server[server.isin(back_proxy)], back_proxy))
    both = back.merge(front, on=["proxy", "mark", "turn", "inbound"], suffixes=("", "_front"))
    lag_ns = (both["time_ns"] - both["time_ns_front"]) * np.where(both["inbound"], 1, -1)
    both = both[lag_ns.between(0, _MAX_LAG_NS)]
    repeated = both["stream"].value_counts() / back["stream"].value_counts()
    pairs = both[both["stream"].map(repeated) > 0.5].value_counts(["stream", "stream_front"]).reset_index()
    return pairs.drop_duplicates("stream").set_index("stream")["stream_front"]


def _passing(t: Tables, proxy: pd.Series) -> pd.DataFrame:
    """The frames on those streams. Clients can send alike frames, which a proxy passes on in `turn`."""
    parts = []
    for table, inbound, fields in _marks(t):
        own = table["stream"].isin(proxy.index).to_numpy()
        mark = mix(*(field[own] for field in fields))
        parts.append(table.loc[own, ["stream", "time_ns"]].assign(inbound=inbound, mark=mark))
    frames = pd.concat(parts, ignore_index=True).sort_values("time_ns", kind="stable")
    frames["proxy"] = frames["stream"].map(proxy.astype("category"))
    return frames.assign(turn=frames.groupby(["proxy", "mark"], observed=True).cumcount())


def _marks(t: Tables) -> Iterator[tuple[pd.DataFrame, bool, list[Array]]]:
    """Tables of frames, whether they go to the broker, and the fields that tell them apart."""

    def numbers(table: pd.DataFrame, *columns: str) -> list[Array]:
        return [table[column].to_numpy(np.int64, na_value=-1) for column in columns]

    asked = t.commands[t.commands["from_client"] & t.commands["topic"].notna()]
    topics = asked["topic"].cat.codes.to_numpy(np.int64)
    yield t.sends, True, numbers(t.sends, "producer_id", "sequence_id", "checksum")
    yield t.deliveries, False, numbers(t.deliveries, "consumer_id", "ledger", "entry")
    yield asked, True, [*numbers(asked, "request_id", "producer_id", "consumer_id"), topics]
