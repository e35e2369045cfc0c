"""What was stored for each lane, and when its consumers are known to have had room for it."""

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.peers import peers, positions
from pcapflow.analysis.permits import balances
from pcapflow.analysis.publishes import publishes
from pcapflow.analysis.quality import seen_whole
from pcapflow.analysis.sessions import deliveries, flows, producer_sessions
from pcapflow.analysis.spans import Axis, Spans, reaching
from pcapflow.columns.wire import Array, changes
from pcapflow.pipeline.tables import Tables

# One dispatch is on the wire within this time. Its first entry needs a permit; its later batches can overdraw.
_DISPATCH_NS = 100_000_000


@derived
def _due(t: Tables) -> Array:
    """The rows of `publishes` that were stored for delivery at once."""
    p = publishes(t)
    return np.flatnonzero((p["ledger"] >= 0).to_numpy(bool, na_value=False) & ~p["delayed"] & ~p["transactional"])


def _ledger_ends(table: pd.DataFrame, rows: Array) -> pd.DataFrame:
    """Among those rows, the last of each session in each ledger."""
    session, ledger = (table[column].array[rows].to_numpy(np.int64) for column in ("session", "ledger"))
    last = pd.Series(rows).groupby(session << 40 ^ ledger, sort=False).last()
    return table.iloc[last][["session", "ledger", "entry"]].astype("int64")


@derived
def feeds(t: Tables) -> pd.DataFrame:
    """Each `lane` and the sessions (`producer`) that publish to it, told by topic or by ledger, at the same broker.

    `ahead` if the producer's last entry lies beyond the last that the lane was sent.
    """
    s, p = peers(t), producer_sessions(t)
    got = _ledger_ends(deliveries(t), np.arange(len(t.deliveries))).join(s[["lane", "broker"]], on="session")
    put = _ledger_ends(publishes(t), _due(t)).join(p[["topic", "broker"]], on="session")
    place = positions(*(np.append(got[column], put[column]) for column in ("ledger", "entry")))
    put = put.rename(columns={"session": "producer"}).assign(place=place[len(got) :])
    links = pd.concat(
        ours[["lane", "broker", by]].dropna().drop_duplicates().merge(put)[["lane", "producer"]]
        for ours, by in ((s, "topic"), (got, "ledger"))
    ).drop_duplicates()
    reached = pd.Series(place[: len(got)]).groupby(got["lane"].to_numpy()).max().reindex(links["lane"], fill_value=-1)
    return links.assign(ahead=put.groupby("producer")["place"].max()[links["producer"]].to_numpy() > reached.to_numpy())


def stored(t: Tables, lane: int, sent: pd.DataFrame) -> pd.DataFrame:
    """The lane's rows of `publishes`, with `stored_ns`, and `passed_ns`: when that entry or a later one was first among
    the deliveries `sent`, or else the capture's end. So entries that a filter or a key holds back are no backlog."""
    p, links = publishes(t), feeds(t)
    p = p.iloc[_due(t)[np.isin(p["session"].to_numpy()[_due(t)], links["producer"][links["lane"] == lane])]]
    place = positions(*(np.append(sent[column], p[column].to_numpy(np.int64)) for column in ("ledger", "entry")))
    passing = np.searchsorted(np.maximum.accumulate(place[: len(sent)]), place[len(sent) :])
    stored_ns = p["time_ns"] + (p["wait_s"].to_numpy(float) * 1e9).astype(np.int64)
    return p.assign(stored_ns=stored_ns, passed_ns=np.append(sent["time_ns"], t.end_ns)[passing])


@derived
def ready(t: Tables) -> Spans:
    """When each lane had permits for certain: at any session if it is Shared, and else at all that it serves."""
    s, b, axis = peers(t), balances(t), Axis(t.start_ns)
    served = s.index.isin(deliveries(t)["session"].unique())
    # A standby has permits and is not served.
    counted = served | ~s["lane"].isin(s["lane"][served]).to_numpy()
    session = b["session"].to_numpy()
    room = ((b["balance"] > 0).to_numpy(bool, na_value=False) | _least_balance_is_positive(t)) & counted[session]
    needed = ~room & (counted & (s["subscription_type"] != "Shared").to_numpy(bool, na_value=True))[session]
    lane = s["lane"].to_numpy()[session]
    starts, ends = axis.place(lane, b["time_ns"]), axis.place(lane, b["until_ns"])
    return reaching(1, starts, ends, room - len(s) * needed.astype(np.int64))


def _least_balance_is_positive(t: Tables) -> Array:
    """For each row of `balances` without a SUBSCRIBE. A dispatch shows that there was a permit: count on from there."""
    s, b, axis = peers(t), balances(t), Axis(t.start_ns)
    open_to_count = ~s["announced"].to_numpy(bool) & seen_whole(t, s)
    positive = np.zeros(len(b), bool)
    d, f = (x[open_to_count[x["session"]]] for x in (deliveries(t), flows(t)))
    if d.empty:
        return positive
    places = np.concatenate([axis.place(x["session"], x["time_ns"]) for x in (f, d)])
    order = np.argsort(places, kind="stable")
    change = np.concatenate((f["permits"], -d["permits"].to_numpy(np.int64, na_value=1)))[order]
    places, total = places[order], np.cumsum(change)
    sent = np.flatnonzero(change < 0)
    owner = axis.owner(places[sent])
    unbatched = pd.Series(change[sent]).groupby(owner).transform("min").to_numpy() == -1
    first = unbatched | changes(owner) | (np.diff(axis.time_ns(places[sent]), prepend=0) > _DISPATCH_NS)
    enough = pd.Series((total - change)[sent[first]]).groupby(owner[first]).min()
    rows = np.flatnonzero(b["session"].isin(enough.index))
    session = b["session"].to_numpy()[rows]
    at = np.searchsorted(places, axis.place(session, b["time_ns"].to_numpy()[rows]), side="right") - 1
    positive[rows] = total[at] >= enough[session].to_numpy()
    return positive
