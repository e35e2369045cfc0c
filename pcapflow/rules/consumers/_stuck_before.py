"""A consumer that stopped before the capture began is sent nothing and says nothing. Only the stats show it."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.peers import peers
from pcapflow.analysis.sessions import acks
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.listed import Listed
from pcapflow.model.selection import whole_topic
from pcapflow.model.words import clock, count, duration, listing, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import parts

_Stuck = list[tuple[int, Listed]]  # each with its stream


def stuck_before(t: Tables, least_s: float, times_usual: float, remedy: Callable[[str], Remedy]) -> Iterator[Finding]:
    suspects = [
        (stream, one)
        for stream, one in t.unserved
        if _stopped_when_full(t, one) and _silent_s(one) >= max(least_s, times_usual * _usual_s(one))
    ]
    if not suspects:
        return
    # The library of a dead host would not ping, and a consumer of several partitions may be busy with another.
    alive = set(_keepalives(t)["stream"])
    working = peers(t).loc[acks(t)["session"].unique()]
    busy = set(zip(working["host"], working["label"].where(working["name"].notna(), ""), strict=True))
    by_subscription: defaultdict[str, _Stuck] = defaultdict(list)
    for stream, one in suspects:
        host = t.connections.at[stream, "client_host"]
        if stream in alive and busy.isdisjoint({(host, one.name), (host, "")}):
            name = f"{whole_topic(one.topic)} {one.subscription}" if one.topic else f"? {one.subscription}"
            by_subscription[name].append((stream, one))
    yield from (_finding(t, name, stuck, remedy) for name, stuck in by_subscription.items())


@derived
def _keepalives(t: Tables) -> pd.DataFrame:
    return t.commands[t.commands["from_client"] & t.commands["command"].isin(("PING", "PONG"))]


def _stopped_when_full(t: Tables, one: Listed) -> bool:
    worked_before = one.connected_ns and one.last_ack_ns and one.last_ack_ns < t.start_ns
    return bool(worked_before and one.unacked and one.permits is not None and one.permits <= 0)


def _silent_s(one: Listed) -> float:
    return (one.taken_ns - max(one.last_ack_ns or 0, one.last_sent_ns or 0)) / 1e9


def _usual_s(one: Listed) -> float:
    """The most that a message can have taken it on average, since this includes the time without work."""
    finished = (one.messages or 0) - (one.unacked or 0)
    return ((one.last_ack_ns or 0) - (one.connected_ns or 0)) / 1e9 / max(finished, 1)


def _finding(t: Tables, subscription: str, stuck: _Stuck, remedy: Callable[[str], Remedy]) -> Finding:
    stream, first = max(stuck, key=lambda pair: _silent_s(pair[1]))
    names = tuple(dict.fromkeys(one.name or t.connections.at[own, "client"] for own, one in stuck))
    held, silent_s = sum(one.unacked or 0 for _, one in stuck), _silent_s(first)
    name, host = first.name or "it", t.connections.at[stream, "client_host"]
    who = f"{names[0]} ({host})" if len(names) == 1 else listing(names, most=3)
    ping = parts.last_row(_keepalives(t)[_keepalives(t)["stream"] == stream])
    topics = [one.topic for _, one in stuck]
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.POSSIBLE,
        title=f"{who} stopped acknowledging before the capture began, while holding {count(held, 'message')}.",
        subjects=names,
        metrics={"messages": held, "silent_s": silent_s, "consumers": len(names)},
        scope=parts.scope(t, t.start_ns, t.end_ns, [own for own, _ in stuck], topics, [subscription]),
        harm=f"By the broker's stats, {name} last acknowledged at {clock(first.last_ack_ns or 0)} UTC, is out of "
        f"permits, and has kept {count(first.unacked or 0, 'message')} of subscription {first.subscription} from being "
        f"processed for at least {duration(silent_s)}. Until then it averaged {seconds(_usual_s(first))} a message.",
        evidence=(parts.cite(t, ping, f"The client of {name} still keeps its connection alive."),),
        remedy=remedy(name),
        doubt="This rests on the stats; the packets show only its silence. One very long task, a pause on purpose, or "
        f"work on another broker's partitions would look the same. A thread dump or the log of {name} would tell.",
    )
