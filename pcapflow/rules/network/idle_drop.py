"""Connections die after a silence, while busy or new ones to the same peer live.

## What was seen
The first packet after a silence got no answer, however often it was repeated, or got a RST from a device on the path.
Shorter silences on the same path did no harm. The timeout lies between the longest silence that was survived
(`survived_idle_s`) and the shortest that was not (`killed_idle_s`). Or one host closed connections at different
times, each after the same silence, as a proxy with an idle timeout does.

## Why it matters
A broker sends no heartbeat to its bookies and keeps 16 connections or more to each, so most lie idle. After a silent
drop it goes on writing into the dead connection: each add times out after 30 s, and the topic stalls until TCP gives up
some 15 minutes later. Behind a proxy that closes them, idle producers and consumers reconnect without end, and each
time the messages that a consumer has not acknowledged are delivered again.

## What else looks the same
A peer that restarted, or a firewall that lost its table, kills old connections too, but at one moment and whatever
their silence. The verdict is only `possible` unless a busy connection lived through the same time, or the deaths
cannot share a moment. A packet filter on the peer's own host looks like one on the path.

## How to confirm it
Capture at both ends, and give both files to `analyze`. If the packet that ends the silence never arrives, it is the
path. Compare the bracket with the idle timeouts of the firewalls, NAT gateways and load balancers there.

## What to change
Send keep-alives well inside the timeout: `bookkeeper_tcpKeepIdle` or `net.ipv4.tcp_keepalive_time` on the broker for
bookies, `keepAliveIntervalSeconds` for clients. Or raise the device's timeout. A proxy that ends TCP counts only
payload as activity, so there TCP keep-alive does not help: raise HAProxy's `timeout client` and `timeout server` well
above the 30 s between pings.
"""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from pcapflow.analysis.matching import counterparts, seen_from
from pcapflow.analysis.paths import paths
from pcapflow.analysis.requests import bookie_calls, ids
from pcapflow.model.finding import (
    CAPTURE_TIME,
    Chart,
    Confidence,
    Evidence,
    Finding,
    Mark,
    NotChecked,
    Remedy,
    Severity,
    Table,
)
from pcapflow.model.words import count, duration, listing, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.case import Case, Results
from pcapflow.rules.harm import harm_on
from pcapflow.rules.network import _keepalive
from pcapflow.rules.network._ends import between, client_port, ends
from pcapflow.rules.network._idle import (
    LONGEST_COMMON_TIMER_S,
    SHORTEST_COMMON_TIMER_S,
    Timer,
    outlasts_one_event,
    timeout_words,
    timers,
    wakeups,
)
from pcapflow.rules.network._idle_closes import as_a_proxys, closing_timers, is_a_proxys
from pcapflow.rules.network._life import signs_of_life
from pcapflow.rules.network._nat import nat_seen, remapped, was_remapped
from pcapflow.rules.network._resets import judged_resets, signs_of_forgery
from pcapflow.rules.parts import cite, cite_packet, first_row, scope, series, table

OF_THE_PATH = True
TIMELESS = True


def check(t: Tables, case: Case) -> Results:
    yield from blind.one_way(t)
    found = [*timers(t, case.others), *closing_timers(t, case.others)]
    for timer in found:
        finding = _finding(t, case, timer)
        yield as_a_proxys(finding, timer.dead) if is_a_proxys(timer) else finding
    if not found:
        yield from _untested(t, wakeups(t, case.others))


def _untested(t: Tables, silences: pd.DataFrame) -> Iterator[NotChecked]:
    tested_s = max([0, *silences["idle_s"][silences["fate"] == "alive"]])
    if silences["fate"].isin(("dropped", "reset")).any():
        yield NotChecked("connections died after a silence, but no idle timeout accounts for it")
    elif t.duration_s < SHORTEST_COMMON_TIMER_S:
        yield NotChecked(f"{duration(t.duration_s)} is too short for an idle timeout", blind=False)
    elif tested_s < max([SHORTEST_COMMON_TIMER_S, *silences["idle_s"][silences["breaker"] == "CAPTURE_END"]]):
        yield NotChecked(f"no connection was used after more than {duration(tested_s)} of silence", blind=False)


def _finding(t: Tables, case: Case, timer: Timer) -> Finding:
    dead = timer.dead
    harm = harm_on(t, dead.groupby("stream")["time_ns"].min(), case.others)
    witness = _witness(t, case, _clearest_first(dead))
    sound = outlasts_one_event(t, dead) and not timer.is_thin
    gone = "" if len(signs_of_life(t, dead)) or timer.closes else "; or the peer is gone"
    bounds = {"survived_idle_s": timer.survived_s, "killed_idle_s": timer.killed_s}
    lost = f"{count(len(dead), 'connection')} died, with no request seen waiting."
    return Finding(
        severity=Severity.CRITICAL if harm.unconfirmed or harm.delayed or harm.unseen else Severity.WARNING,
        confidence=(Confidence.CERTAIN if witness else Confidence.LIKELY) if sound else Confidence.POSSIBLE,
        title=f"Something {between(dead)} {_deed(timer)}{gone}.",
        subjects=ends(dead),
        metrics={name: round(value, 1) for name, value in bounds.items() if value is not None}
        | {"connections": len(dead), "unconfirmed_messages": harm.unconfirmed},
        scope=scope(t, dead["time_ns"].min(), harm.end_ns, dead["stream"], harm.topics, sufferers=harm.sufferers),
        harm=harm.text or lost,
        table=_table(t, case, timer),
        why=f"{nat_seen(t, case.others, dead['stream'])} {_keepalive.probes_seen(t, dead)}".lstrip(),
        evidence=tuple(sorted(_evidence(t, case, timer), key=lambda item: item.time_ns)) + witness,
        remedy=_remedy(t, timer, bool(gone)),
        doubt=_doubt(t, timer, sound, bool(witness)),
        charts=(_chart(t, timer),),
    )


def _deed(timer: Timer) -> str:
    when = timeout_words(timer.survived_s, timer.killed_s)
    if timer.dead["fate"].mode()[0] == "dropped":
        return f"drops connections {when}, and does not tell the sender"
    if timer.killed_s is not None and (timer.dead["breaker"] == "RST").all():
        # The resets come at the timeout itself.
        when = f"after {duration(timer.killed_s)} of silence"
    return f"resets connections {when}"


def _table(t: Tables, case: Case, timer: Timer) -> Table:
    """The struck paths, and for contrast the other paths of the same service from or to the same hosts."""
    dead, everything, silences = timer.dead, paths(t), wakeups(t, case.others)
    related = everything["client_host"].isin(dead["client_host"]) | everything["server"].isin(dead["server"])
    health_check = everything["from_proxy"] & t.connections["protocol"].isna()
    repeat = everything.index.isin(remapped(t).index.difference(dead["stream"].tolist()))
    shown = everything[related & everything["service"].isin(dead["service"]) & ~(health_check | repeat)]
    one_client = shown["client_host"].nunique() == 1
    survived = (silences["fate"] == "alive") & ((silences["breaker"] == "DATA") | (not timer.closes))
    alive = silences[survived].groupby("path")["idle_s"].max()
    killed = dead[dead["exact"]].groupby("path")["idle_s"].min()
    deaths = dead["path"].value_counts()
    summary = shown.groupby("path").agg(
        client=("client_host", "first"), server=("server", "first"), routers=("routers", "max"), size=("path", "size")
    )
    rows = [
        (
            row.server if one_client else f"{row.client} > {row.server}",
            None if pd.isna(row.routers) else row.routers,
            f"{deaths.get(row.Index, 0):,} of {row.size:,}",
            *(seconds(limits[row.Index]) if row.Index in limits else None for limits in (alive, killed)),
        )
        for row in sorted(summary.itertuples(), key=lambda row: row.Index not in deaths)
    ]
    header = ("Server" if one_client else "Path", "Routers, by TTL", "Dead connections")
    return table((*header, "Longest idle, alive", "Shortest idle, dead"), rows)


def _silence(row: Any) -> str:
    return f"{'' if row.exact else 'at least '}{seconds(row.idle_s)}"


def _clearest_first(dead: pd.DataFrame) -> pd.DataFrame:
    return dead.sort_values(["exact", "idle_s"], ascending=[False, True])


def _evidence(t: Tables, case: Case, timer: Timer) -> Iterator[Evidence]:
    row = first_row(_clearest_first(timer.dead))
    if len(timer.alive):
        # Of silences about as long, one on the same path makes the better contrast.
        alive = timer.alive.assign(about=timer.alive["idle_s"].round(), same=timer.alive["path"] == row.path)
        lived = first_row(alive.sort_values(["about", "same"], ascending=False))
        peer = lived.server_host if lived.from_client else lived.client_host
        note = f"{peer} answers on a connection idle for {_silence(lived)}."
        yield cite_packet(t, lived.stream, lived.answer_serial, lived.answer_ns, note, follow=True)
    real_client = t.connections.at[row.stream, "real_client_host"]
    whose = "" if pd.isna(real_client) else f" Its client is {real_client}."
    yield cite(t, row, _death(row, timer.closes) + whose, follow=True)
    if row.answer == "RST" and not timer.closes:
        rsts = judged_resets(t, case.others)
        forged = "".join(
            f", and {signs_of_forgery(rst)}"
            for rst in rsts[rsts["forged"] & (rsts["serial"] == row.rst_serial)].itertuples()
        )
        yield cite_packet(t, row.stream, row.answer_serial, row.answer_ns, f"A RST comes back{forged}.")
    yield from _life(t, timer.dead[timer.dead["path"] == row.path], row)


def _death(row: Any, closed: bool) -> str:
    port = f"client port {client_port(row)}"
    sender, receiver = (row.client_host, row.server_host) if row.from_client else (row.server_host, row.client_host)
    if closed or row.breaker == "RST":
        return f"A {row.breaker} from {sender} ends a connection to {receiver} ({port}) after {_silence(row)} idle."
    what = {"DATA": "write", "FIN": "FIN", "KEEPALIVE": "keep-alive probe"}[row.breaker]
    sent = f"A {what} to {receiver} after {_silence(row)} idle ({port})"
    if row.fate == "dropped":
        return f"{sent} gets no TCP ACK, nor do its {count(row.repeats, 'repeat')}. No RST comes."
    return f"{sent}."


def _life(t: Tables, dead: pd.DataFrame, death: Any) -> Iterator[Evidence]:
    """The first sign after that death that the peer is up."""
    living = signs_of_life(t, dead)
    calls = bookie_calls(t)
    answered = calls[
        calls["stream"].isin(living["stream"]) & (calls["time_ns"] > death.time_ns) & calls["wait_s"].notna()
    ]
    fresh = living[living["opened"] & (living["time_ns"] > death.time_ns)]
    if len(answered):
        row = first_row(answered)
        note = f"It answers on another connection in {seconds(row.wait_s)}: the bookie is up."
        yield cite_packet(t, row.stream, row.reply_serial, row.time_ns + round(row.wait_s * 1e9), note)
    elif len(fresh):
        yield cite(t, first_row(fresh), f"A new connection to {death.server} works: both hosts are up.")
    elif len(spared := living[~living["stream"].isin(dead["stream"]) & (living["last_ns"] > death.time_ns)]):
        row = first_row(spared)
        note = f"Another connection to {death.server} still works."
        yield cite_packet(t, row.stream, row.last_serial, row.last_ns, note)


def _witness(t: Tables, case: Case, dead: pd.DataFrame) -> tuple[Evidence, ...]:
    """A capture beyond the device, in which a dead connection was never woken, or only under a new port."""
    for other in case.others:
        there = seen_from(t, other, dead, "RST")
        for row in dead[there["watching"] & there["downstream"]].itertuples():
            twin = first_row(other.connections.loc[[counterparts(t, other)[row.stream]]])
            side = "client" if row.from_client else "server"
            start = ids(t.connections[f"{side}_seq"])[row.stream] + t.connections.at[row.stream, f"{side}_bytes"]
            reached = (getattr(twin, f"{side}_seq") + getattr(twin, f"{side}_bytes")) % 2**32
            if row.breaker == "DATA" and reached == row.seq != start % 2**32:
                if row.from_client and len(moved := remapped(other).index[remapped(other) == twin.stream]):
                    new = first_row(other.connections.loc[moved])
                    note = (
                        f"At the other end, the write from port {client_port(row)} arrives from port {client_port(new)}"
                        f", and no longer from {client_port(twin)}. The server knows no such connection."
                    )
                    return (cite(other, new, note),)
                note = f"At the other end, nothing sent after the silence on port {client_port(row)} ever arrives."
                return (cite_packet(other, twin.stream, twin.last_serial, twin.last_ns, note),)
    return ()


def _remedy(t: Tables, timer: Timer, gone: bool) -> Remedy:
    dead = timer.dead
    stuck = ((dead["service"] == "bookkeeper") & (dead["fate"] == "dropped")).any()
    now = "Restart the broker, which clears its dead connections." if stuck else ""
    if gone:
        now = f"Check that {listing(sorted(set(dead['server'])))} can still be reached. {now}".strip()
    if timer.killed_s:
        safe_s, capture_s = min(timer.survived_s or timer.killed_s / 2, timer.killed_s), timer.killed_s
    else:
        safe_s, capture_s = max(timer.survived_s or 0, SHORTEST_COMMON_TIMER_S), LONGEST_COMMON_TIMER_S
    return _keepalive.remedy(t, dead, safe_s, capture_s, now)


def _doubt(t: Tables, timer: Timer, sound: bool, witnessed: bool) -> str:
    dead = timer.dead
    far = listing(sorted(set(dead["server_host"].where(dead["from_client"], dead["client_host"])))[:1])
    if was_remapped(t, dead["stream"]):
        far = "a client behind the NAT"
    parts = []
    if timer.is_thin:
        parts.append("Only one connection died, which another cause could explain. A longer capture would tell.")
    elif not sound:
        parts.append(
            "A peer that went away or restarted, or a firewall that lost its table, would look the same: no busy "
            "connection shows that the path worked all along."
        )
    if not dead["exact"].all() and timer.killed_s is None:
        parts.append("The silences began before the capture did, so the timeout has no upper bound here.")
    if not witnessed:
        if (dead["fate"] == "dropped").any():
            test = "if the packet never arrives there, it is the path; if it does, it is that host"
        else:
            test = "if no RST leaves there, it is the path"
        parts.append(
            f"One end cannot show who does it: a device on the path, or the far host. Capture on {far} at "
            f"the same time: {test}."
        )
    return " ".join(parts)


def _chart(t: Tables, timer: Timer) -> Chart:
    lines = tuple(
        series(name, (rows["time_ns"] - t.start_ns) / 1e9, rows["idle_s"])
        for name, rows in (("answered", timer.alive.sort_values("time_ns")), ("dead", timer.dead))
    )
    band = (timer.survived_s or 0, timer.killed_s) if timer.killed_s else None
    bracket = f"the timeout: {seconds(band[0])} to {seconds(band[1])}" if band else ""
    axes = (CAPTURE_TIME, "Silence before the packet (s)")
    return Chart("Silences that lived and died", Mark.POINTS, *axes, lines, band, bracket)
