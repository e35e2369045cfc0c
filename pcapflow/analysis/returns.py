"""Name the consumers that began before the capture by the SUBSCRIBE with which they come back."""

from dataclasses import replace
from typing import Any

import pandas as pd

from pcapflow.analysis.matching import clock_offsets
from pcapflow.analysis.sessions import consumer_sessions
from pcapflow.model.listed import Listed
from pcapflow.model.timers import BACKOFF_S
from pcapflow.pipeline.tables import Tables

# Two captures' clocks can put the return this long before the close.
_SLACK_NS = 10**9


def named_by_their_return(points: list[Tables]) -> list[Tables]:
    """A consumer keeps its id when its broker sends it away, and subscribes again there or at another point."""
    if all(consumer_sessions(t)["subscription"].notna().all() for t in points):
        return points
    offsets_ns = {t: offset_ns for t, (_, offset_ns) in clock_offsets(points).items()}
    seen = (consumer_sessions(t).assign(back_ns=consumer_sessions(t)["time_ns"] - offsets_ns[t]) for t in points)
    returns = pd.concat(sessions[sessions["announced"]] for sessions in seen)
    return [_named(t, returns.assign(back_ns=returns["back_ns"] + offsets_ns[t])) for t in points]


def _named(t: Tables, returns: pd.DataFrame) -> Tables:
    s, commands = consumer_sessions(t), t.commands
    sent_away = commands["consumer"][(commands["command"] == "CLOSE_CONSUMER") & ~commands["from_client"]]
    gone = s.loc[s.index.isin(sent_away) & s["subscription"].isna(), ["stream", "consumer_id", "host", "end_ns"]]
    pairs = gone.merge(returns.drop(columns=["stream", "end_ns"]), on=["host", "consumer_id"])
    pairs = pairs[(pairs["back_ns"] - pairs["end_ns"]).between(-_SLACK_NS, BACKOFF_S * 10**9)]
    # Two clients on one host can use one id. Unless they agree, neither tells.
    pairs = pairs.drop_duplicates(["stream", "consumer_id", "topic", "subscription", "name"])
    pairs = pairs.drop_duplicates(["stream", "consumer_id"], keep=False)
    if pairs.empty:
        return t
    given = {("consumer_id", row.stream, row.consumer_id): _listed(row) for row in pairs.itertuples()}
    return replace(t, given_names=t.given_names | given, derived={})


def _listed(session: Any) -> Listed:
    said = ("topic", "name", "version", "subscription", "subscription_type")
    texts: dict[str, Any] = {name: None if pd.isna(text := getattr(session, name)) else text for name in said}
    return Listed(source=session.topic, taken_ns=session.back_ns, **texts)
