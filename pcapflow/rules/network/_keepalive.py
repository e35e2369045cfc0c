"""What to change so that a connection is never silent for as long as a firewall's timer."""

import pandas as pd

from pcapflow.analysis.paths import broker_versions
from pcapflow.analysis.tcp_events import events
from pcapflow.model.finding import Remedy
from pcapflow.model.words import duration, seconds
from pcapflow.pipeline.tables import Tables

# Values that an operator would write.
_INTERVALS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300)
# The first releases of each line with BookKeeper 4.17.3, which brought `tcpKeepIdle`. All later lines have it.
_KEEP_IDLE_SINCE = ((4, 0, 9), (4, 1, 3))


def interval_s(safe_s: float) -> int:
    """At most half of a silence that is known to be safe, so that one late probe does no harm."""
    return max((value for value in _INTERVALS_S if value <= safe_s / 2 + 0.5), default=1)


def probes_seen(t: Tables, rows: pd.DataFrame) -> str:
    """A sentence on the keep-alive probes of connections with `paths`' columns."""
    streams = rows["stream"]
    pings = t.commands[(t.commands["command"] == "PING") & t.commands["stream"].isin(streams)]
    pauses_ns = pings.groupby(["stream", "from_client"])["time_ns"].diff().dropna()
    if len(pings):
        every = f", every {seconds(pauses_ns.median() / 1e9)}," if len(pauses_ns) else ""
        return f"Pulsar's own pings{every} are too rare to keep the path open."
    probed = t.silences[(t.silences["breaker"] == "KEEPALIVE") & t.silences["stream"].isin(streams)]
    if len(probed):
        return f"Keep-alive probes come only after {seconds(probed['idle_s'].median())} of silence."
    if events(t, "KEEPALIVE")["stream"].isin(streams).any():
        return "Keep-alive probes are sent, but did not prevent it."
    return f"No keep-alive probe was seen in {duration(t.duration_s)}. Linux waits 2 hours by default."


def remedy(t: Tables, rows: pd.DataFrame, safe_s: float, capture_s: float, now: str = "") -> Remedy:
    """For connections with `paths`' columns. `capture_s` is how long a capture has to be to meet the timer."""
    every = interval_s(safe_s)
    services = set(rows["service"].fillna(""))
    fixes = [_FOR_SERVICE.get(service, _for_any)(t, rows, every) for service in sorted(services)]
    sign = "a PING" if services == {"pulsar"} else "a probe"
    test = f"Capture for over {duration(capture_s)}. Idle connections should show {sign} every {every} s."
    return Remedy(now, "\n".join(fixes), test)


def _for_bookies(t: Tables, rows: pd.DataFrame, every: int) -> str:
    known = [broker_versions(t).get(host) for host in set(rows["client_host"])]
    oldest = None if None in known else min(version for version in known if version)
    sysctl = f"net.ipv4.tcp_keepalive_time={every} in the broker's own pod or host, and restart the broker"
    bookies = "Setting that on the bookies does nothing before BookKeeper 4.18."
    number = ".".join(map(str, oldest or ()))
    if oldest and not _has_keep_idle(oldest):
        return f"Set {sysctl}. This broker ({number}) has no setting of its own for it. {bookies}"
    support = f"Works on this broker ({number})" if oldest else "From Pulsar 4.0.9, 4.1.3 and 4.2"
    return (
        "In broker.conf, then restart the broker:\n"
        f"  bookkeeper_tcpKeepIdle={every}    {support}; needs Netty's epoll.\n"
        f"Or set {sysctl}. {bookies}"
    )


def _has_keep_idle(version: tuple[int, ...]) -> bool:
    return version >= _KEEP_IDLE_SINCE[-1] or (
        version[:2] == _KEEP_IDLE_SINCE[0][:2] and version >= _KEEP_IDLE_SINCE[0]
    )


def _for_clients(t: Tables, rows: pd.DataFrame, every: int) -> str:
    return (
        "Have the broker ping more often. In broker.conf, then restart the broker:\n  "
        f"keepAliveIntervalSeconds={every}\n"
        "The broker then also closes a client that stays silent for two such intervals, so raising the device's "
        "timeout above 60 s is the gentler fix."
    )


def _for_any(t: Tables, rows: pd.DataFrame, every: int) -> str:
    return (
        f"Have the client switch on TCP keep-alive, and set net.ipv4.tcp_keepalive_time={every} in its pod or host. "
        "Or raise the device's idle timeout."
    )


_FOR_SERVICE = {"bookkeeper": _for_bookies, "pulsar": _for_clients}
