"""The tables that the commands of the same names print."""

from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis import sessions
from pcapflow.analysis.derived import of_connection
from pcapflow.analysis.publishes import publishes
from pcapflow.analysis.quality import sight
from pcapflow.analysis.requests import bookie_calls
from pcapflow.pipeline.tables import Tables


def summary(points: list[Tables]) -> dict[str, Any]:
    files = [file for t in points for file in t.files]
    frames: dict[str, dict[str, int]] = {}
    for t in points:
        for protocol, counts in t.frame_counts.items():
            total = frames.setdefault(protocol, {})
            for command, count in counts.items():
                total[command] = total.get(command, 0) + count
    return {
        "files": [file.name for file in files],
        "capture_points": len(points),
        "packets": sum(file.packets for file in files),
        "tcp_packets": sum(file.tcp_packets for file in files),
        "first_time_ns": min((stamp for file in files for stamp in file.stamps_ns), default=None),
        "last_time_ns": max((stamp for file in files for stamp in file.stamps_ns), default=None),
        "connections": sum(len(t.connections) for t in points),
        "frames": frames,
    }


def connections(t: Tables) -> pd.DataFrame:
    c = t.connections
    resent = t.events["stream"][t.events["kind"] == "RETRANSMISSION"]
    return c[["stream", "client", "server", "protocol", "packets", "frames"]].assign(
        bytes=c["client_bytes"] + c["server_bytes"],
        duration_s=((c["last_ns"] - c["time_ns"]) / 1e9).round(3),
        max_idle_s=c["max_idle_s"].round(3),
        retransmissions=np.bincount(resent, minlength=len(c)),
        closed_by=c["closed_by"],
    )


def _total(table: pd.DataFrame, column: str, index: pd.Index) -> pd.Series:
    """The sum for each session; null where any of its values is."""
    return table[column].astype("Int64").groupby(table["session"]).sum(skipna=False).reindex(index, fill_value=0)


def consumers(t: Tables) -> pd.DataFrame:
    own, delivered = sessions.consumer_sessions(t), sessions.deliveries(t)
    balance = _total(sessions.flows(t), "permits", own.index) - _total(delivered, "permits", own.index)
    known = own["announced"] & sight(t)["whole"].to_numpy()[own["stream"]]
    rows = own.assign(
        entries=np.bincount(delivered["session"], minlength=len(own)),
        messages=_total(delivered, "messages", own.index),
        available_permits=balance.where(known),
    )
    key = ["topic", "subscription", "label"]
    # Permits die with their session. Of a consumer that has left, the last balance is shown.
    stale = rows["ended"] & rows.duplicated(key, keep="last")
    rows["available_permits"] = rows["available_permits"].mask(stale, 0)
    groups = rows.groupby(key, dropna=False)
    table = (
        groups[["name", "subscription_type"]]
        .last()
        .join(groups[["entries", "messages", "available_permits"]].sum(skipna=False))
    )
    table = table.reset_index().rename(columns={"name": "consumer_name", "label": "consumer"})
    return table[
        [
            "consumer",
            "consumer_name",
            "topic",
            "subscription",
            "subscription_type",
            "entries",
            "messages",
            "available_permits",
        ]
    ]


def producers(t: Tables) -> pd.DataFrame:
    own, sent = sessions.producer_sessions(t), publishes(t)
    answers_seen = of_connection(t, own, "server_packets") > 0
    rows = own.assign(
        entries=np.bincount(sent["session"], minlength=len(own)),
        messages=_total(sent, "messages", own.index),
        receipts=pd.Series(np.bincount(sessions.producer_of(t, t.receipts), minlength=len(own)), dtype="Int64").where(
            answers_seen
        ),
    )
    groups = rows.groupby(["topic", "label"], dropna=False)
    table = groups[["name"]].last().join(groups[["entries", "messages", "receipts"]].sum(skipna=False))
    table = table.reset_index().rename(columns={"name": "producer_name", "label": "producer"})
    return table[["producer", "producer_name", "topic", "entries", "messages", "receipts"]]


def bookies(t: Tables) -> pd.DataFrame:
    calls = bookie_calls(t)
    adds = calls["operation"] == "ADD_ENTRY"
    counts = pd.DataFrame(
        {
            "adds": adds,
            "reads": calls["operation"].isin(("READ_ENTRY", "BATCH_READ_ENTRY")),
            "unanswered": calls["reply_serial"].isna(),
            "errors": calls["status"].notna() & (calls["status"] != "EOK"),
        }
    )
    table = counts.groupby(calls["bookie"], observed=True).sum()
    known = calls["pairable"].groupby(calls["bookie"], observed=True).all()
    table = table.assign(**{name: table[name].astype("Int64").where(known) for name in ("unanswered", "errors")})
    waits = (calls["wait_s"][adds] * 1000).groupby(calls["bookie"][adds], observed=True)
    table = table.assign(add_p50_ms=waits.quantile(0.5).round(3), add_p99_ms=waits.quantile(0.99).round(3))
    return table.reset_index()
