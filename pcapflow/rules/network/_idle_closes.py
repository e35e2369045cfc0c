"""Connections that one host closes, each after the same silence: the idle timeout of a proxy."""

import pandas as pd

from pcapflow.analysis.paths import paths
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.network._idle import MIN_IDLE_S, Timer, hung_up_on, wakeups

# Timers tick coarsely, so one timer's closes differ by this share.
_TIMER_SLACK = 0.03
# A silence that begins this soon after a keep-alive probe is the same one, going on after the probe's answer.
_PROBE_ANSWERED_NS = 10**9
# A client numbers its requests in order. A new one starts again, or from a random number.
_MAX_REQUESTS_BETWEEN = 100_000


def closing_timers(t: Tables, others: tuple[Tables, ...]) -> list[Timer]:
    s = wakeups(t, others)
    if not (s["breaker"].isin(("FIN", "RST")) & s["exact"]).sum() > 1:
        return []
    s = _without_payload(s)
    alive = s[(s["fate"] == "alive") & (s["breaker"] == "DATA")]
    closes = s[s["breaker"].isin(("FIN", "RST")) & s["fate"].isin(("closed", "alive", "open")) & s["exact"]]
    survived_s = closes["path"].map(alive.groupby("path")["idle_s"].max()).fillna(0)
    closes = closes[(closes["idle_s"] > survived_s.clip(lower=MIN_IDLE_S)) & ~closes["stream"].isin(hung_up_on(t))]
    if closes["from_client"].any():
        # Any application may leave after a pause. One that wanted to stay comes back.
        closes = closes[~closes["from_client"] | closes["stream"].isin(_resumed(t))]
    closes = closes.assign(closer=closes["client_host"].where(closes["from_client"], closes["server_host"]))
    timed = (_on_one_timer(own) for _, own in closes[closes.duplicated("closer", keep=False)].groupby("closer"))
    return [Timer(dead, alive[alive["path"].isin(dead["path"])], closes=True) for dead in timed if len(dead)]


def _without_payload(silences: pd.DataFrame) -> pd.DataFrame:
    """Silences as a proxy counts them: TCP's keep-alive probes do not end one."""
    before = silences[["stream", "breaker", "time_ns"]].groupby("stream").shift()
    goes_on = (before["breaker"] == "KEEPALIVE") & (silences["since_ns"] - before["time_ns"] < _PROBE_ANSWERED_NS)
    same = silences.groupby([silences["stream"], (~goes_on).groupby(silences["stream"]).cumsum()])
    since_ns = same["since_ns"].transform("first")
    idle_s = (silences["time_ns"] - since_ns) / 1e9
    return silences.assign(since_ns=since_ns, idle_s=idle_s, exact=same["exact"].transform("first"))


def _resumed(t: Tables) -> pd.Series:
    """Streams whose producers or consumers the same client object asked for again, on another connection."""
    asked = t.commands[t.commands["command"].isin(("PRODUCER", "SUBSCRIBE"))].join(paths(t)["client_host"], on="stream")
    who = ["client_host", "producer_id", "consumer_id", "topic", "subscription"]
    following = asked.groupby(who, dropna=False, observed=True)[["stream", "request_id"]].shift(-1)
    later = (following["request_id"] - asked["request_id"]).between(1, _MAX_REQUESTS_BETWEEN).fillna(False)
    return asked["stream"][later & (following["stream"] != asked["stream"])]


def _on_one_timer(closes: pd.DataFrame) -> pd.DataFrame:
    """Those that come at different times, but after the same silence, if most do. A shutdown closes all at once."""
    usual_s = closes["idle_s"].median()
    alike = closes[(closes["idle_s"] - usual_s).abs() <= _TIMER_SLACK * usual_s]
    spread_s = (alike["time_ns"].max() - alike["time_ns"].min()) / 1e9 if len(alike) else 0
    return alike if spread_s > 4 * _TIMER_SLACK * usual_s and 2 * len(alike) > len(closes) else closes[:0]


def is_a_known_proxy(dead: pd.DataFrame) -> bool:
    return bool(dead["from_proxy"].where(dead["from_client"], dead["to_proxy"]).any())


def is_a_proxys(timer: Timer) -> bool:
    """Firewalls reset connections at their timeout too. Only what ends TCP closes them in good order."""
    return timer.closes and (is_a_known_proxy(timer.dead) or bool((timer.dead["breaker"] == "FIN").any()))
