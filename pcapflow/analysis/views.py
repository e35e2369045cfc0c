"""The tables that the commands of the same names print."""

from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis import sessions
from pcapflow.analysis.derived import of_connection
from pcapflow.analysis.frame_counts import selected_frames
from pcapflow.analysis.narrow import selected, selected_by_ledger, selected_sessions, selected_streams
from pcapflow.analysis.publishes import publishes
from pcapflow.analysis.requests import bookie_calls, ids
from pcapflow.columns.wire import mix
from pcapflow.model.selection import Selection
from pcapflow.pipeline.tables import Tables


def summary(points: list[Tables]) -> dict[str, Any]:
    files = [file for t in points for file in t.files]
    frames: dict[str, dict[str, int]] = {}
    for t in points:
        for protocol, counts in (selected_frames(t) if t.selection else t.frame_counts).items():
            total = frames.setdefault(protocol, {})
            for command, count in counts.items():
                total[command] = total.get(command, 0) + count
    whole = {
        "files": [file.name for file in files],
        "capture_points": len(points),
        "packets": sum(file.packets for file in files),
        "tcp_packets": sum(file.tcp_packets for file in files),
        "first_time_ns": min((stamp for file in files for stamp in file.stamps_ns), default=None),
        "last_time_ns": max((stamp for file in files for stamp in file.stamps_ns), default=None),
        "connections": sum(len(t.connections) for t in points),
        "frames": frames,
    }
    return whole | _selected_totals(points) if points[0].selection else whole


def _selected_totals(points: list[Tables]) -> dict[str, Any]:
    """Packets are counted by connection, so their number in part of the time, or on one topic, is unknown."""
    wanted = points[0].selection
    packets = pd.concat(t.connections["packets"][selected_streams(t)] for t in points)
    total = int(packets.sum()) if wanted == Selection(hosts=wanted.hosts) else None
    return {"selection": str(wanted), "connections": len(packets), "packets": total, "tcp_packets": total}


def connections(t: Tables) -> pd.DataFrame:
    c = t.connections
    resent = t.events["stream"][(t.events["kind"] == "RETRANSMISSION") & selected(t, t.events)]
    return c[["stream", "client", "server", "protocol", "tls", "packets", "frames"]].assign(
        bytes=c["client_bytes"] + c["server_bytes"],
        duration_s=((c["last_ns"] - c["time_ns"]) / 1e9).round(3),
        max_idle_s=c["max_idle_s"].round(3),
        retransmissions=np.bincount(resent, minlength=len(c)),
        closed_by=c["closed_by"],
    )[selected_streams(t)]


def producers(t: Tables) -> pd.DataFrame:
    own, sent = sessions.producer_sessions(t), publishes(t)
    row = own.groupby(["topic", "label"], dropna=False).ngroup().where(selected_sessions(t, own), -1)
    table = own.groupby(row)[["label", "name", "topic", "host", "version"]].last()
    names = {"label": "producer", "name": "producer_name", "version": "client_version"}
    sender = row.to_numpy()[sent["session"]]
    # A resend is the same entry again, down to its publish time and checksum.
    again = pd.Index(
        mix(sender, sent["sequence_id"], *(ids(sent[c]) for c in ("chunk", "checksum", "publish_ms")))
    ).duplicated()
    if t.selection:
        during = selected(t, sent)
        sent, sender, again = sent[during], sender[during], again[during]
    groups = sent.groupby(sender)
    entries, messages = groups.size(), groups["messages"].sum(skipna=False)
    codecs = sent.loc[sent["codec"].notna(), "codec"].groupby(sender[sent["codec"].notna()]).unique()
    receipts = pd.Series(row.to_numpy()[sessions.producer_of(t, t.receipts)[selected(t, t.receipts)]]).value_counts()
    answers_seen = pd.Series(of_connection(t, own, "server_packets") > 0).groupby(row).all()
    return (
        table.rename(columns=names)
        .assign(
            entries=entries.reindex(table.index, fill_value=0),
            messages=messages.astype("Int64").reindex(table.index, fill_value=0),
            receipts=receipts.reindex(table.index, fill_value=0).astype("Int64").where(answers_seen),
            resends=pd.Series(sender[again]).value_counts().reindex(table.index, fill_value=0),
            # A chunk is part of a message, and no batch.
            batch_size=sent["messages"].where(sent["chunk"].isna(), 1).groupby(sender).mean().round(1),
            compression=codecs.map(lambda used: "+".join(sorted(set(used) - {"NONE"})) or "NONE").astype("str"),
            **percentiles_ms("receipt", sent["wait_s"], sender),
        )
        .drop(-1, errors="ignore")
    )


def percentiles_ms(name: str, waits_s: pd.Series, owner: Any) -> dict[str, pd.Series]:
    groups = (waits_s * 1000).groupby(owner, observed=True)
    return {f"{name}_p{percent}_ms": groups.quantile(percent / 100).round(3) for percent in (50, 99)}


def bookies(t: Tables) -> pd.DataFrame:
    calls = bookie_calls(t)
    calls = calls[selected_by_ledger(t, calls)] if t.selection else calls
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
    return table.assign(**percentiles_ms("add", calls["wait_s"][adds], calls["bookie"][adds])).reset_index()
