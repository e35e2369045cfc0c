"""Recognise one connection in captures taken at two points."""

from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.quality import sight
from pcapflow.analysis.requests import ids
from pcapflow.columns.wire import Array, mix
from pcapflow.pipeline.tables import Tables
from pcapflow.tcp.half import distance

# Enough for a steady median.
_LANDMARKS = 20_000
# Covers the time on the way, and drift between the clocks.
_CLOCK_DOUBT_NS = 200 * 10**6


@derived
def counterparts(t: Tables, other: Tables) -> Array:
    """For each stream of `t`, the same connection's stream in `other`, or -1. Clocks play no part."""
    ours, theirs = _identities(t), _identities(other)
    # A NAT changes addresses and ports, and leaves sequence numbers alone. Some firewalls do the reverse.
    numbered = ours.merge(theirs, on=["client_seq", "server_seq"], suffixes=("", "_there"))
    named = ours.merge(theirs, on=["client", "server"], suffixes=("", "_there"))
    apart = np.abs(distance(named["client_seq"].to_numpy(), named["client_seq_there"].to_numpy()))
    named = named.iloc[np.argsort(apart, kind="stable")]
    exact = numbered[
        (numbered["client"] == numbered["client_there"]) & (numbered["server"] == numbered["server_there"])
    ]
    pairs = pd.concat([pairs[["stream", "stream_there"]] for pairs in (exact, named, numbered)])
    pairs = pairs.drop_duplicates("stream").drop_duplicates("stream_there")
    streams = np.full(len(t.connections), -1)
    streams[pairs["stream"].to_numpy()] = pairs["stream_there"].to_numpy()
    return streams


def _identities(t: Tables) -> pd.DataFrame:
    c = t.connections[t.connections["copy_of"].isna()]
    names = c[["stream", "client", "server"]].astype({"client": "str", "server": "str"})
    return names.assign(client_seq=ids(c["client_seq"]), server_seq=ids(c["server_seq"]))


@derived
def clock_offset_ns(t: Tables, other: Tables) -> int | None:
    """How far `other`'s clock is ahead, from packets that both saw. None if they share none.

    Packets in one direction overstate it by their time on the way, and those in the other understate it as much.
    """
    ours, theirs = _landmarks(t), _landmarks(other)
    ours = ours.assign(stream=counterparts(t, other)[ours["stream"].to_numpy()])
    both = ours.merge(theirs, on=["stream", "from_client", "mark"], suffixes=("", "_there"))
    by_direction = (both["time_ns_there"] - both["time_ns"]).groupby(both["from_client"]).median()
    return int(by_direction.mean()) if len(by_direction) else None


@derived
def _landmarks(t: Tables) -> pd.DataFrame:
    """Packets that can be recognised at another point: a `mark` that occurs once in their half."""
    handshakes = t.events[t.events["kind"].isin(("SYN", "SYN_ACK", "FIN"))]
    pings = t.silences[t.silences["breaker"] == "DATA"]
    sources = (
        (handshakes, handshakes["from_client"], ["seq", "flags"]),
        (pings, pings["from_client"], ["seq"]),
        (t.sends, True, ["producer_id", "sequence_id"]),
        (t.receipts, False, ["producer_id", "sequence_id"]),
        (t.deliveries, False, ["consumer_id", "ledger", "entry"]),
        (t.acks, True, ["consumer_id", "ledger", "entry"]),
        (t.bookie_requests, True, ["ledger", "entry"]),
        (t.bookie_replies, False, ["ledger", "entry"]),
    )
    parts = []
    for kind, (table, from_client, columns) in enumerate(sources):
        mark = mix(np.full(len(table), kind), *(ids(table[column]) for column in columns))
        part = table[["stream", "time_ns"]].assign(from_client=from_client, mark=mark)
        # Sampled by content, so that both points keep the same ones.
        parts.append(part[mark % (1 << (len(table) // _LANDMARKS).bit_length()) == 0])
    return pd.concat(parts).drop_duplicates(["stream", "from_client", "mark"], keep=False)


def seen_from(t: Tables, other: Tables, packets: pd.DataFrame, kind: str) -> pd.DataFrame:
    """For events of `t`, what `other` shows.

    `watching`: it holds that connection, was running at the time, and misses no packets there. `seen`: it holds such an
    event from the same side. `upstream`: it is nearer to the sender than `t` is; `downstream`: it is further away.
    """
    streams = counterparts(t, other)[packets["stream"].to_numpy()]
    from_client, matched = packets["from_client"].to_numpy(), streams >= 0
    if not matched.any():
        return pd.DataFrame(False, packets.index, ["watching", "seen", "upstream", "downstream"])
    here, there = t.connections.iloc[packets["stream"]], other.connections.iloc[streams]

    def of_sender(connections: pd.DataFrame, column: str) -> Any:
        client, server = (
            connections[f"{side}_{column}"].to_numpy(float, na_value=np.nan) for side in ("client", "server")
        )
        return np.where(from_client, client, server)

    # Each router lowers the TTL. With none between the points, the nearer one hears the sender's answers sooner.
    hops = of_sender(there, "ttl") - of_sender(here, "ttl")
    sooner = np.log((of_sender(here, "rtt_s") + 1e-6) / (of_sender(there, "rtt_s") + 1e-6)) / np.log(2)
    nearer = np.where(hops == 0, np.trunc(sooner), hops)
    moment = packets["time_ns"].to_numpy() + (clock_offset_ns(t, other) or 0)
    running = (moment > other.start_ns + _CLOCK_DOUBT_NS) & (moment < other.end_ns - _CLOCK_DOUBT_NS)
    complete = (there["missed_bytes"] == 0).to_numpy() & ~sight(other)["one_way"].to_numpy()[streams]
    theirs = other.events[other.events["kind"] == kind]
    seen = np.isin(
        2 * streams + from_client, 2 * theirs["stream"].to_numpy(np.int64) + theirs["from_client"].to_numpy()
    )
    columns = {"watching": running & complete, "seen": seen, "upstream": nearer > 0, "downstream": nearer < 0}
    return pd.DataFrame({name: column & matched for name, column in columns.items()}, packets.index)
