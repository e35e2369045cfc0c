"""The members and groups of `peers`, one row each, and when members had nothing to do."""

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.fates import fates
from pcapflow.analysis.peers import by_session, peers
from pcapflow.analysis.permits import balances
from pcapflow.analysis.sessions import versions
from pcapflow.analysis.spans import Axis, Spans, reaching
from pcapflow.analysis.weights import holding
from pcapflow.model.pulsar_tables import ENTRY_BUCKETS
from pcapflow.model.schema import MANY_KEYS
from pcapflow.pipeline.tables import Tables


@derived
def members(t: Tables) -> pd.DataFrame:
    """`queue` is the first grant on one partition, and `permits` their sum over all. Null without the SUBSCRIBE."""
    s, f = peers(t), fates(t)
    first_grant = t.flows.drop_duplicates("session").set_index("session")["permits"].astype("Int64")
    s = s.assign(queue=first_grant.reindex(s.index).where(s["announced"]))
    own = s.groupby("member")
    table = own[["group", "label", "host", "version", "priority", "announced", "queue"]].first()
    return table.assign(
        start_ns=own["time_ns"].min(),
        end_ns=own["end_ns"].max(),
        partitions=own["lane"].nunique(),
        permits=s.drop_duplicates(["member", "lane"]).groupby("member")["queue"].sum(min_count=1),
        messages=np.bincount(f["member"], f["messages"], len(table)).astype(np.int64),
    )


@derived
def groups(t: Tables) -> pd.DataFrame:
    """What SUBSCRIBE said of each group, or null; `named` if that was seen for every member.

    `bucketed` if it deals out entry buckets. Where every SUBSCRIBE was missed, batches that name their bucket tell.
    """
    s = peers(t)
    own = s.assign(server=versions(t)["server"].array.take(s["stream"].to_numpy())).groupby("group")
    said = ["whole_topic", "subscription", "subscription_type", "key_shared_mode", "durable", "server", "label"]
    counts = {"members": own["member"].nunique(), "partitions": own["lane"].nunique()}
    table = own[said].first().assign(**counts, named=own["announced"].all())
    declared = (s["key_shared_mode"] == ENTRY_BUCKETS).groupby(s["group"]).any()
    marked = by_session(t, t.deliveries.iloc[t.batch_keys["delivery"][t.batch_keys["bucketed"]]], "group")
    # Segments that have a single consumer are Exclusive, beside those that are shared.
    return table.assign(
        subscription_type=table["subscription_type"].mask(declared, "Key_Shared"),
        bucketed=declared | (table.index.isin(marked) & ~own["announced"].any()),
    )


@derived
def key_loyalty(t: Tables) -> pd.DataFrame:
    """For groups of several members and unknown type: the share of entries that are `keyed`, and of the entries whose
    key came before, the share that `stayed` with that key's main member (null if no key came twice)."""
    g, f = groups(t), fates(t)
    rows = (g["subscription_type"].isna() & (g["members"] > 1)).to_numpy()[f["group"]]
    sent = f.loc[rows, ["group", "member"]].assign(key=t.deliveries["key_hash"][rows])
    per_key = (
        sent[sent["key"] != MANY_KEYS]
        .groupby(["group", "key", "member"])
        .size()
        .groupby(["group", "key"])
        .agg(["max", "sum"])
    )
    repeats = (per_key - 1).groupby("group").sum()
    entries = f["weight"][rows].groupby(sent["group"]).sum()
    keyed = (f["weight"][rows] * sent["key"].notna()).groupby(sent["group"]).sum() / entries
    return pd.DataFrame({"keyed": keyed, "stayed": repeats["max"] / repeats["sum"]})


@derived
def idle(t: Tables) -> Spans:
    """When each member had room and no work."""
    axis, b, f = Axis(t.start_ns), balances(t), fates(t)
    b = b[b["room"]]
    member = by_session(t, b, "member")
    room = reaching(1, axis.place(member, b["time_ns"]), axis.place(member, b["until_ns"]))
    busy = reaching(1, *(axis.place(f["member"], edge) for edge in holding(f, "done_ns")[:2]))
    steps = np.repeat([1, -1], [len(room.starts), len(busy.starts)])
    return reaching(1, np.append(room.starts, busy.starts), np.append(room.ends, busy.ends), steps)
