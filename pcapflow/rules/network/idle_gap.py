"""Connections stay silent for longer than the firewall's timeout, harmed or not.

## What was seen
No packet at all, in either direction, for longer than `--firewall-timeout`. A silence that lasts to the end of the
capture counts.

## Why it matters
The firewall has forgotten such a connection, and neither end knows. The next write on it hangs or is reset. At the
receiving end, such as a bookie, this silence is all that an idle drop looks like.

## What else looks the same
The rule takes the timeout on trust, and cannot tell which connections cross the firewall. If some paths have a router
between their ends, those that have none are left out.

## How to confirm it
Capture on the host that opened the connections, until one of them is used again: `idle-drop` then judges it.

## What to change
Send keep-alives well inside the timeout, as for `idle-drop`.
"""

import pandas as pd

from pcapflow.analysis.paths import of_the_cluster, paths
from pcapflow.model.finding import CAPTURE_TIME, Chart, Confidence, Finding, Mark, NotChecked, Severity
from pcapflow.model.words import count, duration, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.case import Case, Results
from pcapflow.rules.links import a_connection, whenever
from pcapflow.rules.network import _keepalive
from pcapflow.rules.network._ends import between, client_port, ends
from pcapflow.rules.network._idle import DEATHS, wakeups
from pcapflow.rules.parts import cite_packet, first_row, scope, series, table

EXPLAINED_BY = whenever(a_connection, "idle-drop")
OF_THE_PATH = True
TIMELESS = True


def check(t: Tables, case: Case) -> Results:
    timeout_s = case.options.firewall_timeout_s
    if timeout_s is None:
        yield NotChecked("needs --firewall-timeout", blind=False)
    elif t.duration_s <= timeout_s:
        step = (
            f"Capture for over {duration(timeout_s)}. Headers are enough for that:\n  {blind.tcpdump_command(t, 128)}"
        )
        yield NotChecked(f"{duration(t.duration_s)} is shorter than the timeout", step)
    else:
        yield from blind.one_way(t)
        silences = wakeups(t, case.others)
        gaps = silences[silences["idle_s"] > timeout_s]
        # Where only some paths cross a router, the firewall is on those.
        if (paths(t)["routers"] > 0).any():
            gaps = gaps[(gaps["routers"] != 0).fillna(True) | gaps["fate"].isin(("dropped", "reset"))]
        if len(gaps):
            yield _finding(t, gaps, timeout_s)
        elif not t.connections["opened"][of_the_cluster(t)].all():
            yield NotChecked(
                "a connection that was silent from before the capture to its end leaves no trace", blind=False
            )


def _finding(t: Tables, gaps: pd.DataFrame, timeout_s: float) -> Finding:
    connections, longest = gaps["stream"].nunique(), first_row(gaps.nlargest(1, "idle_s"))
    lived, unused = (gaps["fate"] == "alive").sum(), (gaps["breaker"] == "CAPTURE_END").sum()
    outcomes = {
        "lasted to the end of the capture: the next write there may hang or be reset": unused,
        "left the connection dead": gaps["fate"].isin(DEATHS).sum(),
        "ended in a packet that was answered as usual": lived,
    }
    rows = [
        (f"{own['client_host'].iat[0]} > {own['server'].iat[0]}", *_figures(own)) for _, own in gaps.groupby("path")
    ]
    start_ns = (gaps["time_ns"] - ((gaps["idle_s"] - timeout_s) * 1e9).astype("int64")).min()
    if longest.breaker == "CAPTURE_END":
        moment_ns, note = (
            t.connections.at[longest.stream, "last_ns"],
            "is followed by {} of silence, to the capture's end",
        )
    else:
        moment_ns, note = longest.time_ns, "ends {} of silence"
    note = f"This packet on client port {client_port(longest)} {note.format(seconds(longest.idle_s))}."
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.CERTAIN,
        title=f"{count(connections, 'connection')} {between(gaps)} stayed silent for longer than the firewall's "
        f"timeout of {duration(timeout_s)}.",
        subjects=ends(gaps),
        metrics={"connections": connections, "longest_idle_s": round(longest.idle_s, 1)},
        scope=scope(t, start_ns, gaps["time_ns"].max(), gaps["stream"]),
        harm=" ".join(f"{count(number, 'such silence')} {what}." for what, number in outcomes.items() if number),
        table=table(("Path", "Routers, by TTL", "Connections", "Longest silence"), rows),
        why=_keepalive.probes_seen(t, gaps),
        evidence=(cite_packet(t, longest.stream, longest.serial, moment_ns, note, follow=True),),
        remedy=_keepalive.remedy(t, gaps, timeout_s, timeout_s),
        doubt="Where a connection outlived the timeout, the firewall is not on its path, or allows more."
        if lived
        else "The capture does not show which of these paths cross the firewall.",
        charts=(_chart(t, gaps, timeout_s),),
    )


def _figures(gaps: pd.DataFrame) -> tuple[object, ...]:
    routers = gaps["routers"].max()
    return None if pd.isna(routers) else routers, gaps["stream"].nunique(), seconds(gaps["idle_s"].max())


def _chart(t: Tables, gaps: pd.DataFrame, timeout_s: float) -> Chart:
    points = series("silences", (gaps["time_ns"] - t.start_ns) / 1e9, gaps["idle_s"])
    axes = (CAPTURE_TIME, "Silence (s)")
    return Chart("Silences past the timeout", Mark.POINTS, *axes, (points,), (0, timeout_s), "within the timeout")
