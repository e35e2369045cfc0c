"""The requests that a broker refused, and who holds what they asked for."""

from typing import Any

import pandas as pd

from pcapflow.analysis.derived import derived, pick
from pcapflow.analysis.paths import with_path
from pcapflow.analysis.requests import requests
from pcapflow.analysis.sessions import consumer_sessions, producer_sessions
from pcapflow.pipeline.tables import Tables

_TEXT = ["command", "topic", "name", "subscription", "error", "reason"]
# A broker's words for an error that passes once a topic has moved.
UNLOADING = "unload|fenced|temporarily unavailable|already closed|is closed"
WISH = ["client_host", "topic", "wish"]


def _wishes(t: Tables, table: pd.DataFrame) -> pd.DataFrame:
    table = table[["stream", "serial", "time_ns", *_TEXT]].astype(dict.fromkeys(_TEXT, "str") | {"time_ns": "int64"})
    wanted = table["subscription"].fillna(table["name"]).fillna("")
    wish = table["command"].replace("SEND", "PRODUCER") + " " + wanted
    return with_path(t, table.assign(wanted=wanted, wish=wish, topic=table["topic"].fillna("")))


@derived
def refusals(t: Tables) -> pd.DataFrame:
    """One row a refusal, at its packet, with the request's `command` and names, and the columns of `paths`.

    The columns `WISH` say who wanted what. `granted_ns` is when that was next granted, or null; for a SEND, when its
    producer was next created. An unknown topic is empty.
    """
    asked = requests(t)
    refused = asked[asked["error"].notna()]
    refused = refused.assign(**{c: t.commands[c].to_numpy()[refused["reply"]] for c in ("serial", "time_ns")})
    sends = t.commands[t.commands["command"] == "SEND_ERROR"]
    if len(sends):
        session = sends["producer"].to_numpy()
        sends = sends.assign(command="SEND", **{c: pick(producer_sessions(t)[c], session) for c in ("topic", "name")})
    table = pd.concat([_wishes(t, refused), _wishes(t, sends)]).sort_values("time_ns", kind="stable")
    if table.empty:  # pandas cannot join two empty tables by text.
        return table.assign(granted_ns=table["time_ns"].astype("Int64"))
    granted = _wishes(t, asked[(asked["reply"] >= 0) & asked["error"].isna() & (asked["command"] != "PING")])
    granted = granted[[*WISH, "time_ns"]].assign(granted_ns=granted["time_ns"].astype("Int64")).sort_values("time_ns")
    return pd.merge_asof(table, granted, on="time_ns", by=WISH, direction="forward")


def holder(t: Tables, refusal: Any) -> pd.DataFrame:
    """The sessions that had the producer name or the subscription at the moment of that row of `refusals`."""
    if refusal.command == "SUBSCRIBE":
        s = consumer_sessions(t)
        s = s[(s["topic"] == refusal.topic) & (s["subscription"] == refusal.subscription)]
    else:
        s = producer_sessions(t)
        # A producer that began before the capture still signs each entry with its name.
        signed = t.sends["session"][t.sends["origin"] == refusal.name].unique()
        s = s[((s["topic"] == refusal.topic) & (s["name"] == refusal.name)) | (~s["announced"] & s.index.isin(signed))]
    return s[((s["time_ns"] <= refusal.time_ns) | ~s["announced"]) & (s["end_ns"] >= refusal.time_ns)]
