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
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis.bouts import bouts
from pcapflow.analysis.derived import of_connection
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
_APART_S = 120
_SIGN = ["serial", "time_ns", "stream", "client_host", "server", "unanswered"]


@dataclass(frozen=True)
class _Outcome:
    """What became of the session. It is neither `kept` nor `lost` where the capture does not show that."""

    kept: bool
    lost: bool
    expiries: pd.DataFrame
    grants: pd.DataFrame  # of a new session, if the old one was lost
    end_ns: int


def check(t: Tables, case: Case) -> Results:
    if t.zookeeper_frames.empty:
        yield NotChecked("no ZooKeeper traffic in this capture", blind=False)
        return
    if not sight(t)["whole"][t.connections["protocol"] == "zookeeper"].all():
        again = "Capture whole packets in both directions, with ZooKeeper's port (usually 2181) in the filter."
        yield NotChecked("the capture lacks part of the ZooKeeper traffic", again)
    silences, answers = _long_silences(t), handshakes(t)
    expiries = answers[answers["kind"] == "EXPIRED"].assign(unanswered=False)
    signs = pd.concat(part[_SIGN] for part in (silences, expiries))
    for rows in _incidents(t, signs) if len(signs) else ():
        yield _finding(t, rows, silences[silences["serial"].isin(rows["serial"])])


def _long_silences(t: Tables) -> pd.DataFrame:
    silences = session_silences(t, _LEAST_S)
    share = np.where(silences["unanswered"], _UNANSWERED_SHARE, _MUTE_SHARE)
    long = silences["silent_s"] >= share * silences["timeout_s"].fillna(_USUAL_TIMEOUT_S)
    # A client that waits for an answer to its handshake sends nothing more, and is not at fault.
    silences = silences[long | silences["gave_up"]].sort_values(["time_ns", "unanswered"], ascending=[True, False])
    return silences.drop_duplicates("serial")


def _incidents(t: Tables, signs: pd.DataFrame) -> list[pd.DataFrame]:
    """By who seems at fault: the client, or else the server, which may leave several clients unanswered at once."""
    grants = handshakes(t)[handshakes(t)["kind"] == "CONNECT"]
    # Once a session has worked for a whole timeout, the next trouble may be somebody else's.
    settled = grants[["client_host"]].assign(
        time_ns=grants["time_ns"] + _USUAL_TIMEOUT_S * 10**9, grant=grants["serial"]
    )
    signs = pd.merge_asof(signs.sort_values("time_ns"), settled.sort_values("time_ns"), on="time_ns", by="client_host")
    spells = []
    for _, own in signs.groupby(["client_host", "grant"], dropna=False):
        for rows in bouts(own, "client_host", _APART_S):
            first = first_row(rows)
            spells.append(rows.assign(suspect=first.server if first.unanswered else first.client_host))
    return bouts(pd.concat(spells, ignore_index=True), "suspect", _APART_S)


def _outcome(t: Tables, signs: pd.DataFrame, silences: pd.DataFrame) -> _Outcome:
    last_ns = max(*signs["time_ns"], *silences["until_ns"], 0)
    answers = handshakes(t)
    soon = answers["time_ns"].between(signs["time_ns"].min(), last_ns + _APART_S * 10**9)
    answers = answers[soon & answers["client_host"].isin(signs["client_host"])]
    expiries, grants = answers[answers["kind"] == "EXPIRED"], answers[answers["kind"] == "CONNECT"]
    renewals = grants[(grants["asked"] == 0).fillna(False)]
    kept = expiries.empty and (len(grants) > len(renewals) or _answered_again(t, signs["stream"], last_ns))
    lost = len(expiries) > 0 or (not kept and len(renewals) > 0)
    end_ns = max(last_ns, grants["time_ns"].min()) if len(grants) else last_ns
    return _Outcome(kept, lost, expiries, renewals if lost else grants, end_ns)


def _answered_again(t: Tables, streams: pd.Series, after_ns: int) -> bool:
    frames = t.zookeeper_frames
    replies = frames[frames["stream"].isin(streams) & ~frames["from_client"] & (frames["kind"] != "WATCH")]
    replies = replies[replies["time_ns"] >= after_ns]
    # Late replies that meet a closed socket revive nothing.
    closed_ns = of_connection(t, replies, "closed_ns")
    return bool((closed_ns > after_ns + _LEAST_S * 1e9).fillna(True).any())


def _finding(t: Tables, signs: pd.DataFrame, silences: pd.DataFrame) -> Finding:
    first, hosts, outcome = first_row(signs), sorted(set(signs["client_host"])), _outcome(t, signs, silences)
    silence = first_row(silences) if len(silences) else None
    who, mute = listing(hosts), bool(silence and not silence.unanswered)
    subjects, doubt = tuple(hosts), ""
    now = f"Look for a pause on {who} at that time: garbage collection, swapping or CPU throttling."
    if mute:
        doubt = f"The process may have paused, or its packets been lost. Its log, or a capture on {who}, would tell."
    elif silence:
        subjects = (*hosts, first.server)
        now = "Read ZooKeeper's log for slow fsyncs and leader elections, and ask what changed on the path to it."
        doubt = "ZooKeeper itself or the path to it may be at fault. A capture on the ZooKeeper host would tell."
    c = t.connections
    # A broker that stands still is a fault of its own, and its clients suffer from that.
    served = () if mute else c["stream"][c["server_host"].isin(hosts) & (c["protocol"] == "pulsar")]
    return Finding(
        severity=Severity.CRITICAL if outcome.lost else Severity.WARNING,
        confidence=Confidence.CERTAIN if len(outcome.expiries) else Confidence.LIKELY,
        title=_title(who, silences, outcome),
        subjects=subjects,
        metrics={"connections": signs["stream"].nunique()}
        | ({"longest_silence_s": silences["silent_s"].max()} if silence else {}),
        scope=scope(t, first.time_ns, outcome.end_ns, signs["stream"], sufferers=connection_names(t, served)),
        harm=_harm(first.time_ns, outcome),
        why="With its session a broker loses the ownership of its topics, and a bookie its registration."
        if outcome.lost
        else "",
        evidence=tuple(_evidence(t, silence, outcome)),
        remedy=Remedy(
            now=now,
            for_good="Remove that cause. A longer metadataStoreSessionTimeoutMillis (broker) or zkTimeout (bookie) "
            "rides out more, up to 20 of ZooKeeper's ticks, but delays failover as much.",
            test="ZooKeeper should log no further `Expiring session` lines.",
        ),
        doubt=doubt,
    )


def _title(who: str, silences: pd.DataFrame, outcome: _Outcome) -> str:
    if silences.empty:
        return f"The ZooKeeper session of {who} expired."
    first, span = first_row(silences), seconds(silences["silent_s"].max())
    what = (
        f"ZooKeeper at {first.server} did not answer {who}" if first.unanswered else f"{who} sent nothing to ZooKeeper"
    )
    if outcome.kept:
        return f"{what} for {span}, but the session survived."
    return f"{what} for at least {span}{', and the session was lost' if outcome.lost else ''}."


def _harm(start_ns: int, outcome: _Outcome) -> str:
    if not outcome.kept and outcome.grants.empty:
        return f"From {clock(start_ns)} UTC on, the capture shows no working session. It may be on another server."
    span = seconds((outcome.end_ns - start_ns) / 1e9)
    return f"From {clock(start_ns)} to {clock(outcome.end_ns)} UTC, {span} passed without a working session."


def _evidence(t: Tables, silence: Any, outcome: _Outcome) -> Iterator[Evidence]:
    if silence:
        what = "gets no answer" if silence.unanswered else "is its last"
        yield cite(t, silence, f"This frame from {silence.client} {what} for {seconds(silence.silent_s)}.", follow=True)
    if len(outcome.expiries):
        yield cite(t, first_row(outcome.expiries), "ZooKeeper says that the session has expired.")
    if len(outcome.grants):
        row = first_row(outcome.grants)
        session, timeout = int(row.session) % 2**64, seconds(row.timeout_ms / 1000)
        yield cite(t, row, f"ZooKeeper grants session {session:#x}, with a timeout of {timeout}.")
