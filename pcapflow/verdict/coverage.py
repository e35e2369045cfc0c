"""Note what the captures had the chance to show."""

import itertools
from collections import Counter
from dataclasses import fields, replace

import numpy as np
import pandas as pd

from pcapflow.analysis.paths import paths
from pcapflow.analysis.peers import peers
from pcapflow.analysis.sessions import deliveries, producer_of, producer_sessions
from pcapflow.analysis.tcp_events import events
from pcapflow.model.coverage import Coverage, PathSeen
from pcapflow.model.selection import whole_topic
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.network._idle import wakeups

# Of each kind. It keeps a saved report within some hundred kilobytes.
_MOST = 500


def coverage(t: Tables, others: tuple[Tables, ...]) -> Coverage:
    busiest = _paths(t, others).sort_values("packets", ascending=False, kind="stable")
    seen = [
        PathSeen(host, server, _known(longest), _known(survived), int(probes), _known(probe_s), _known(ping_s))
        for (host, server), _, longest, survived, probes, probe_s, ping_s in busiest.head(_MOST + 1).itertuples()
    ]
    return _of_the_busiest(seen, [_hosts(t), *_entries(t)], complete=True)


def combined_coverage(parts: list[Coverage]) -> Coverage:
    """Two points may see the same packets, so the larger figure stands."""
    by_path: dict[tuple[str, str], list[PathSeen]] = {}
    # Each point's busiest come first.
    for path in filter(None, itertools.chain(*itertools.zip_longest(*(part.paths for part in parts)))):
        by_path.setdefault((path.client_host, path.server), []).append(path)
    counts = [Counter[str]() for _ in range(3)]
    for part in parts:
        for largest, own in zip(counts, (part.hosts, part.topics, part.subscriptions), strict=True):
            largest.update({name: max(number - largest[name], 0) for name, number in own.items()})
    return _of_the_busiest(list(map(_largest, by_path.values())), counts, all(part.complete for part in parts))


def _largest(views: list[PathSeen]) -> PathSeen:
    known = {own.name: [value for view in views if (value := getattr(view, own.name))] for own in fields(PathSeen)}
    return replace(views[0], **{name: max(values) for name, values in known.items() if values})


def _of_the_busiest(paths: list[PathSeen], counts: list[Counter[str]], complete: bool) -> Coverage:
    hosts, topics, subscriptions = (dict(own.most_common(_MOST)) for own in counts)
    complete &= max(len(paths), *map(len, counts)) <= _MOST
    return Coverage(tuple(paths[:_MOST]), hosts, topics, subscriptions, complete)


def _known(seconds: float) -> float | None:
    return None if pd.isna(seconds) else round(float(seconds), 1)


def _hosts(t: Tables) -> Counter[str]:
    sent: Counter[str] = Counter()
    for side in ("client", "server"):
        spoke = t.connections[t.connections[f"{side}_packets"] > 0]
        sent.update(spoke.groupby(f"{side}_host")[f"{side}_segments"].sum().to_dict())
    return sent


def _entries(t: Tables) -> tuple[Counter[str], Counter[str]]:
    topics: Counter[str] = Counter()
    producers, consumers = producer_sessions(t), peers(t)
    sent = pd.Series(np.bincount(producer_of(t, t.sends), minlength=len(producers)))
    got = pd.Series(np.bincount(deliveries(t)["session"], minlength=len(consumers)))
    for entries, sessions in ((sent, producers), (got, consumers)):
        for topic, number in entries.groupby(sessions["topic"]).sum().to_dict().items():
            topics[whole_topic(topic)] += number
    names = consumers["whole_topic"] + " " + consumers["subscription"].astype("str")
    return topics, Counter(got.groupby(names).sum().to_dict())


def _paths(t: Tables, others: tuple[Tables, ...]) -> pd.DataFrame:
    silences, probes = wakeups(t, others), events(t, "KEEPALIVE")
    alive = silences[silences["fate"] == "alive"]
    # The timer shows in the silence before a probe, unless probes are too frequent to leave one.
    waits_s = alive[(alive["breaker"] == "KEEPALIVE") & alive["exact"]].groupby("stream")["idle_s"].median()
    by_stream = t.connections[["packets"]].assign(
        longest=np.fmax(
            t.connections["max_idle_s"], t.silences.groupby("stream")["idle_s"].max().reindex(t.connections.index)
        ),
        survived=alive.groupby("stream")["idle_s"].max(),
        probes=probes.groupby("stream").size().reindex(t.connections.index, fill_value=0),
        probe_interval=waits_s.combine_first(_intervals_s(probes)),
        ping_interval=_intervals_s(t.commands[t.commands["command"] == "PING"]),
    )
    how = {"packets": "sum", "longest": "max", "survived": "max", "probes": "sum"}
    how |= {"probe_interval": "median", "ping_interval": "median"}
    return by_stream.groupby([paths(t)["client_host"], paths(t)["server"]]).agg(how)


def _intervals_s(rows: pd.DataFrame) -> pd.Series:
    """For each stream, the usual pause of the side that sends these more often."""
    sides = [rows["stream"], rows["from_client"]]
    return rows["time_ns"].groupby(sides).diff().groupby(sides).median().groupby(level=0).min() / 1e9
