"""The finding for a path that loses every large segment, as its sender or its receiver sees it."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from pcapflow.analysis.paths import paths
from pcapflow.analysis.tcp_events import events, with_senders
from pcapflow.model.finding import Confidence, Evidence, Finding, Remedy, Severity
from pcapflow.model.words import clock, count, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.case import Case
from pcapflow.rules.harm import harm_on
from pcapflow.rules.network._delivery import BACKED_OFF_S, LARGE_BYTES, judged, judged_resends, whereabouts
from pcapflow.rules.network._ends import by_shared_hosts, client_port, ends, senders_and_receivers
from pcapflow.rules.network._life import both_spoke_ns
from pcapflow.rules.parts import cite, first_row, last_row, scope

# A ping's header is this much shorter than TCP's with timestamps.
_SHORTER_HEADER_BYTES = 24
# The largest segments and pings that Ethernet carries.
_ETHERNET_SEGMENT_BYTES, _ETHERNET_PING_BYTES, _ETHERNET_PING6_BYTES = 1460, 1472, 1452


def black_holes(t: Tables, case: Case) -> Iterator[Finding]:
    r = judged_resends(t)
    stuck = r[r["too_large"]]
    if len(stuck):
        yield from (_at_the_sender(t, case, rows) for rows in by_shared_hosts(stuck))
    gaps = _lasting_gaps(t)
    gaps = gaps[~gaps["path"].isin(stuck["path"])]
    if len(gaps):
        yield from (_at_the_receiver(t, case, rows) for rows in by_shared_hosts(gaps))


def _lasting_gaps(t: Tables) -> pd.DataFrame:
    """Large stretches that never arrived, although the sender's small packets did for long enough to resend them."""
    gaps = events(t, "NEVER_ARRIVED")
    gaps = gaps.assign(since_ns=gaps["time_ns"], until_ns=both_spoke_ns(t)[gaps["stream"]])
    lasting = gaps["until_ns"] - gaps["since_ns"] >= BACKED_OFF_S * 10**9
    return with_senders(t, gaps[lasting & (gaps["length"] >= LARGE_BYTES) & judged(t).to_numpy()[gaps["stream"]]])


def _at_the_sender(t: Tables, case: Case, stuck: pd.DataFrame) -> Finding:
    # A sender may probe with its last, small segment before it resends the first.
    first = first_row(stuck[stuck["length"] >= LARGE_BYTES])
    last = last_row(stuck[stuck["run"] == first.run])
    size = stuck.drop_duplicates("run", keep="last")["length"].min()
    own = t.connections[paths(t)["path"].isin(stuck["path"])]
    segments = own["client_segments"].sum() + own["server_segments"].sum()
    waited = seconds((last.time_ns - last.since_ns) / 1e9)
    return _finding(
        t,
        case,
        stuck,
        (
            cite(t, first, f"{first.sender} sends {count(first.length, 'byte')} again.", follow=True),
            cite(t, last, f"Still unacknowledged, {waited} after the first try."),
        ),
        size,
        confidence=Confidence.LIKELY,
        metrics={"loss_percent": 100 * len(stuck) / segments, "segment_bytes": size},
        why=whereabouts(t, case.others, stuck),
        doubt="A device that drops these segments for their content looks the same. The test with ping would tell.",
    )


def _at_the_receiver(t: Tables, case: Case, gaps: pd.DataFrame) -> Finding:
    first = first_row(gaps)
    note = (
        f"This packet from {first.sender} (client port {client_port(first)}) comes after "
        f"{count(first.length, 'byte')} that are missing. They never arrive, although both ends talk on for "
        f"{seconds((first.until_ns - first.since_ns) / 1e9)}."
    )
    return _finding(
        t,
        case,
        gaps,
        (cite(t, first, note, follow=True),),
        _ETHERNET_SEGMENT_BYTES,
        confidence=Confidence.POSSIBLE,
        metrics={"missing_bytes": gaps["length"].sum()},
        doubt=f"The lost segments, and what they carried, are not in this capture. One on {first.sender} would show "
        "them. The test with ping would confirm the cause.",
    )


def _finding(
    t: Tables, case: Case, rows: pd.DataFrame, evidence: tuple[Evidence, ...], segment_bytes: int, **told: Any
) -> Finding:
    first, (senders, receivers) = first_row(rows), senders_and_receivers(rows)
    harm = harm_on(t, rows.groupby("stream")["since_ns"].min(), case.others)
    end_ns = max(rows["until_ns"].max(), harm.end_ns)
    hung = count(rows["stream"].nunique(), "connection")
    return Finding(
        severity=Severity.CRITICAL,
        title=f"Large segments from {senders} do not reach {receivers} while small ones do: an MTU black hole.",
        subjects=ends(rows),
        scope=scope(t, first.since_ns, end_ns, rows["stream"], harm.topics, sufferers=harm.sufferers),
        harm=harm.after(f"From {clock(first.since_ns)} UTC, {hung} hung behind a large segment."),
        evidence=evidence,
        remedy=Remedy(
            now=f"On {first.sender}, let TCP find a size that passes:\n  sysctl -w net.ipv4.tcp_mtu_probing=1",
            for_good="Lower the MTU to what the path carries, or clamp the MSS where its tunnel begins. Let ICMP "
            '"fragmentation needed" and "packet too big" through.',
            test=f"On {first.sender}, this should get an answer, or an error that names the MTU:\n"
            f"  ping -M do -s {_ping_bytes(segment_bytes, first.receiver)} {first.receiver}",
        ),
        **told,
    )


def _ping_bytes(segment_bytes: int, host: str) -> int:
    """So that the ping is as large as the packets that were lost. A smaller one would pass some tunnels."""
    size = segment_bytes + _SHORTER_HEADER_BYTES
    if segment_bytes > _ETHERNET_SEGMENT_BYTES:
        return size
    return min(size, _ETHERNET_PING6_BYTES if ":" in host else _ETHERNET_PING_BYTES)
