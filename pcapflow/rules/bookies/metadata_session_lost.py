"""A broker's or bookie's ZooKeeper pings stop or go unanswered, or its session expires.

## What was seen
ZooKeeper told a client that its session had expired; or it left the client unanswered for much of the session timeout;
or the client, which pings at least every 10 s, fell silent.

## Why it matters
With its session a broker loses the ownership of its topics, and a bookie its place among the available ones. While
ZooKeeper is out of reach no topic loads, no ledger rolls over and no ensemble changes.

## What else looks the same
A client that reconnects in time keeps its session; the finding says so. Any other client of ZooKeeper looks like a
broker. An idle timeout is no explanation, as a live session is never idle.

## How to confirm it
ZooKeeper logs `Expiring session` with the session's id. The capture must include its port, usually 2181.

## What to change
If the client fell silent, find what paused it. If ZooKeeper did, check its disk, its leader elections and the path.
A longer `metadataStoreSessionTimeoutMillis` (broker) or `zkTimeout` (bookie) rides out more, and fails over later.
"""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from pcapflow.analysis.metadata_sessions import handshakes, session_silences
from pcapflow.analysis.quality import sight
from pcapflow.model.finding import Confidence, Evidence, Finding, NotChecked, Remedy, Severity
from pcapflow.model.words import clock, listing, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.case import Case, Results
from pcapflow.rules.links import OUTAGES, during, its_client_is_down
from pcapflow.rules.parts import cite, connection_names, first_row, scope

EXPLAINED_BY = during(its_client_is_down, *OUTAGES)

# Pulsar's, for sessions that began before the capture.
_USUAL_TIMEOUT_S = 30
# A client pings after a third of the timeout, and gives a server up after two thirds.
_UNANSWERED_SHARE, _MUTE_SHARE = 1 / 3, 2 / 3
# A client that hangs up sooner than this after a request is only exiting.
_LEAST_S = 1.0
# A client that is alive again reconnects within seconds; trouble further apart is another incident.
_APART_NS = 120 * 10**9


def check(t: Tables, case: Case) -> Results:
    if t.zookeeper_frames.empty:
        yield NotChecked("no ZooKeeper traffic in this capture", blind=False)
        return
    if not sight(t)["whole"][t.connections["protocol"] == "zookeeper"].all():
        again = "Capture whole packets in both directions, with ZooKeeper's port (usually 2181) in the filter."
        yield NotChecked("the capture lacks part of the ZooKeeper traffic", again)
    silences, answers = session_silences(t, _LEAST_S), handshakes(t)
    share = silences["unanswered"].map({True: _UNANSWERED_SHARE, False: _MUTE_SHARE}).astype(float)
    long = silences["silent_s"] >= share * silences["timeout_s"].fillna(_USUAL_TIMEOUT_S)
    # A client that waits for an answer to its handshake sends nothing more, and is not at fault.
    silences = silences[long | silences["gave_up"]].sort_values(["time_ns", "unanswered"], ascending=[True, False])
    silences = silences.drop_duplicates("serial")
    signs = pd.concat([s for s in (silences, answers[answers["kind"] == "EXPIRED"]) if len(s)] or [silences])
    for rows in _incidents(signs.sort_values("time_ns")):
        yield _finding(t, silences[silences["serial"].isin(rows["serial"])], rows, answers)


def _incidents(signs: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """By client, but clients that one server leaves unanswered at the same time go together."""
    shared: dict[str, list[pd.DataFrame]] = {}
    for _, own in signs.groupby("client_host"):
        for _, rows in own.groupby((own["time_ns"].diff() > _APART_NS).cumsum()):
            first = first_row(rows)
            if getattr(first, "unanswered", None) is True:
                shared.setdefault(first.server, []).append(rows)
            else:
                yield rows
    for parts in shared.values():
        own = pd.concat(parts).sort_values("time_ns")
        yield from (rows for _, rows in own.groupby((own["time_ns"].diff() > _APART_NS).cumsum()))


def _finding(t: Tables, silences: pd.DataFrame, signs: pd.DataFrame, answers: pd.DataFrame) -> Finding:
    first, hosts = first_row(signs), sorted(set(signs["client_host"]))
    silence = first_row(silences) if len(silences) else None
    last_ns = max(signs["time_ns"].max(), silences["until_ns"].max() if silence else 0)
    after = answers[answers["client_host"].isin(hosts) & answers["time_ns"].between(first.time_ns, last_ns + _APART_NS)]
    expired, granted = after[after["kind"] == "EXPIRED"], after[after["kind"] == "CONNECT"]
    replies = t.zookeeper_frames[~t.zookeeper_frames["from_client"] & (t.zookeeper_frames["kind"] != "WATCH")]
    # Late replies that meet a closed socket revive nothing.
    closed_ns = t.connections["closed_ns"].fillna(t.end_ns + _APART_NS)
    alive = signs["stream"][closed_ns[signs["stream"]].to_numpy() > last_ns + _LEAST_S * 1e9]
    resumed = replies[replies["stream"].isin(alive) & (replies["time_ns"] >= last_ns)]
    renewed = granted[(granted["asked"] == 0).fillna(False)]
    kept = expired.empty and (len(granted) > len(renewed) or len(resumed) > 0)
    lost = len(expired) > 0 or (not kept and len(renewed) > 0)
    end_ns = max(last_ns, granted["time_ns"].min()) if len(granted) else last_ns
    who, mute = listing(hosts), bool(silence and not silence.unanswered)
    if silence is None:
        title = f"The ZooKeeper session of {who} expired."
    else:
        what = f"{who} sent nothing to ZooKeeper" if mute else f"ZooKeeper at {first.server} did not answer {who}"
        outcome = ", and the session was lost" if lost else ", but the session survived" if kept else ""
        title = f"{what} for {'' if kept else 'at least '}{seconds(silences['silent_s'].max())}{outcome}."
    if kept or len(granted):
        harm = f"From {clock(first.time_ns)} to {clock(end_ns)} UTC, {seconds((end_ns - first.time_ns) / 1e9)} passed "
        harm += "without a working session."
    else:
        harm = f"From {clock(first.time_ns)} UTC on, the capture shows no working session. It may be on another server."
    c = t.connections
    served = c["stream"][c["server_host"].isin(hosts) & (c["protocol"] == "pulsar") & (not mute)]
    doubt = ""
    if silence and not mute:
        doubt = "ZooKeeper itself or the path to it may be at fault. A capture on the ZooKeeper host would tell."
    elif mute:
        doubt = f"The process may have paused, or its packets been lost. Its log, or a capture on {who}, would tell."
    return Finding(
        severity=Severity.CRITICAL if lost else Severity.WARNING,
        confidence=Confidence.CERTAIN if len(expired) else Confidence.LIKELY,
        title=title,
        subjects=(*hosts, first.server) if silence and not mute else tuple(hosts),
        metrics={"connections": signs["stream"].nunique()}
        | ({"longest_silence_s": silences["silent_s"].max()} if silence else {}),
        scope=scope(t, first.time_ns, end_ns, signs["stream"], sufferers=connection_names(t, served)),
        harm=harm,
        why="With its session a broker loses the ownership of its topics, and a bookie its registration." * lost,
        evidence=tuple(_evidence(t, silence, expired, renewed if lost else granted)),
        remedy=Remedy(
            now=f"Look for a pause on {who} at that time: garbage collection, swapping or CPU throttling."
            if mute or not silence
            else "Read ZooKeeper's log for slow fsyncs and leader elections, and ask what changed on the path to it.",
            for_good="Remove that cause. A longer metadataStoreSessionTimeoutMillis (broker) or zkTimeout (bookie) "
            "rides out more, up to 20 of ZooKeeper's ticks, but delays failover as much.",
            test="ZooKeeper should log no further `Expiring session` lines.",
        ),
        doubt=doubt,
    )


def _evidence(t: Tables, silence: Any, expired: pd.DataFrame, granted: pd.DataFrame) -> Iterator[Evidence]:
    if silence:
        what = "gets no answer" if silence.unanswered else "is its last"
        yield cite(t, silence, f"This frame from {silence.client} {what} for {seconds(silence.silent_s)}.", follow=True)
    if len(expired):
        yield cite(t, first_row(expired), "ZooKeeper says that the session has expired.")
    if len(granted):
        row = first_row(granted)
        session, timeout = int(row.session) % 2**64, seconds(row.timeout_ms / 1000)
        yield cite(t, row, f"ZooKeeper grants session {session:#x}, with a timeout of {timeout}.")
