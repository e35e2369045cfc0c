"""What trouble on some connections cost the applications, in numbers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pcapflow.analysis.matching import clock_offset_ns, counterparts
from pcapflow.analysis.publishes import publishes
from pcapflow.analysis.quality import sight
from pcapflow.analysis.requests import bookie_calls
from pcapflow.analysis.sessions import consumer_sessions, producer_sessions
from pcapflow.analysis.storage import send_of
from pcapflow.analysis.waits import with_known_fate
from pcapflow.model.text import printable
from pcapflow.model.words import clock, count, listing, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.parts import connection_names, first_row

# A healthy publish takes milliseconds. Anything that waits this long is felt, and is not merely pending at the end.
SLOW_S = 1.0
_MAX_TOPICS = 4


@dataclass(frozen=True)
class Harm:
    text: str  # empty if no harm shows
    topics: tuple[str, ...]
    sufferers: tuple[str, ...]  # the connections of the producers that waited
    unconfirmed: int  # messages that never got a receipt
    delayed: int  # messages whose receipt came late
    unseen: bool  # requests hung, and the capture does not show the publishes behind them
    longest_wait_s: float
    end_ns: int  # when the last sufferer stopped waiting


def harm_on(t: Tables, onsets: pd.Series, others: tuple[Tables, ...] = (), until_ns: int | None = None) -> Harm:
    """`onsets` holds, for each troubled stream, when its trouble began. The streams may lead to brokers or bookies.

    Give `until_ns` if the trouble ended, so that what a later fault did on the same streams is left out.
    """
    for other in () if len(t.sends) else others:
        streams = counterparts(t, other)[onsets.index]
        if len(other.sends) and (streams >= 0).any():
            # That capture point sees the publishes, and this one does not.
            offset_ns = clock_offset_ns(t, other) or 0
            harm = harm_on(
                other, (onsets + offset_ns).set_axis(streams)[streams >= 0], (), until_ns and until_ns + offset_ns
            )
            return replace(harm, end_ns=harm.end_ns - offset_ns)
    # On a proxy, the frames are those of the client's leg.
    onsets = onsets.groupby(t.connections["relays"].fillna(t.connections["stream"])[onsets.index].to_numpy(int)).min()
    calls = _suffering(t, bookie_calls(t), onsets, until_ns)
    sent = publishes(t)
    rows = np.union1d(_suffering(t, sent, onsets, until_ns).index, send_of(t, calls))
    rows = np.union1d(rows, _queued_behind(t, calls, until_ns))
    hit = outcomes(t, with_known_fate(t, sent.loc[rows[rows >= 0]]))
    lost, late = _lost_and_late(hit)
    cut_off = _cut_off(t, onsets)
    lines = [*account_of(t, hit), *_reconnects(cut_off)]
    if not lines and len(calls):
        lines = [_bookie_waits(t, calls)]
    ends = (hit["time_ns"] + (hit["waited_s"] * 1e9).astype("int64"), cut_off["back_ns"].dropna(), onsets)
    return Harm(
        "\n".join(lines),
        tuple(sorted({*hit["topic"].dropna(), *cut_off["topic"].dropna()})),
        connection_names(t, hit["stream"]),
        int(lost["messages"].sum()),
        int(late["messages"].sum()),
        bool(calls["wait_s"].isna().any()) and not _sees_publishes(t),
        float(hit["waited_s"].max()) if len(hit) else 0.0,
        max(int(moments.max()) for moments in ends if len(moments)),
    )


def _suffering(t: Tables, requests: pd.DataFrame, onsets: pd.Series, last_ns: int | None) -> pd.DataFrame:
    """Requests on those streams that were open at or after the onset, and waited long or for ever."""
    own = requests[requests["stream"].isin(onsets.index) & ~(requests["wait_s"] < SLOW_S)]
    own = with_known_fate(t, own[own["time_ns"] <= (last_ns or t.end_ns)])
    closed_ns = t.connections["closed_ns"].array.take(own["stream"].to_numpy())
    pending = own["wait_s"].isna() & pd.isna(closed_ns) & (own["time_ns"] > t.end_ns - SLOW_S * 1e9)
    # One that was never answered counts if it was sent within a request's usual time before the onset.
    until_ns = own["time_ns"] + (own["wait_s"].fillna(SLOW_S) * 1e9).astype("int64")
    return own[~pending & (until_ns >= onsets.reindex(own["stream"]).to_numpy())]


def _queued_behind(t: Tables, calls: pd.DataFrame, until_ns: int | None) -> pd.Index:
    """A ledger's entries are confirmed in order, so an add that hangs holds up the publishes after it."""
    hung, adds = calls[calls["operation"] == "ADD_ENTRY"], bookie_calls(t)
    if hung.empty:
        return hung.index
    later = adds[
        adds["ledger"].isin(hung["ledger"].dropna())
        & adds["time_ns"].between(hung["time_ns"].min(), until_ns or t.end_ns)
    ]
    rows = send_of(t, later)
    sent = publishes(t).loc[rows[rows >= 0]]
    return sent.index[sent["wait_s"] >= SLOW_S]


def outcomes(t: Tables, hit: pd.DataFrame) -> pd.DataFrame:
    """One row an entry, however often it was sent: `waited_s` runs to its first receipt, or its producer's end."""
    sent = publishes(t)
    identity = ["checksum", "sequence_id"]
    copies = sent[sent["checksum"].isin(hit["checksum"].dropna()) | sent.index.isin(hit.index)]
    receipt_ns = (copies["time_ns"] - t.start_ns) + copies["wait_s"] * 1e9
    groups = copies.assign(receipt_ns=receipt_ns).groupby(identity, dropna=False)
    summary = groups.agg(receipt_ns=("receipt_ns", "min"), copies=("serial", "size"))
    hit = hit.drop_duplicates(identity).join(summary, on=identity)
    hit = hit.join(producer_sessions(t)[["topic", "label", "ended", "end_ns"]], on="session")
    until_ns = hit["receipt_ns"].fillna(hit["end_ns"] - t.start_ns)
    waited_s = ((until_ns - (hit["time_ns"] - t.start_ns)) / 1e9).clip(lower=0)
    return hit.assign(unconfirmed=hit["receipt_ns"].isna(), waited_s=waited_s)


def account_of(t: Tables, hit: pd.DataFrame) -> list[str]:
    """What became of these `outcomes`, line by line."""
    lost, late = _lost_and_late(hit)
    return [*_unconfirmed(t, lost), *_delayed(late), *_resent(hit)]


def _lost_and_late(hit: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return hit[hit["unconfirmed"]], hit[~hit["unconfirmed"] & (hit["waited_s"] >= SLOW_S)]


def _unconfirmed(t: Tables, lost: pd.DataFrame) -> Iterator[str]:
    if lost.empty:
        return
    total = count(t.sends["messages"].sum(), "message")
    yield f"From {clock(lost['time_ns'].min())} UTC, {lost['messages'].sum():,} of {total} got no receipt."
    names = lost["topic"].fillna("producer " + lost["label"])
    topics = lost.sort_values("waited_s", ascending=False, kind="stable").groupby(names, sort=False)
    for _, (name, own) in zip(range(_MAX_TOPICS), topics, strict=False):
        worst = first_row(own)
        until = "the producer closed" if worst.ended else "the capture ended"
        yield f"  {printable(name)}  {count(own['messages'].sum(), 'message')}, {seconds(worst.waited_s)} until {until}"
    if len(topics) > _MAX_TOPICS:
        yield f"  and {len(topics) - _MAX_TOPICS:,} more topics"

    calls = bookie_calls(t)
    stored = calls[calls["checksum"].isin(lost["checksum"].dropna()) & (calls["status"] == "EOK")]
    if kept := lost["messages"][lost["checksum"].isin(stored["checksum"])].sum():
        bookies = sorted(set(stored["bookie"]))
        which = f"all {kept:,}" if kept == lost["messages"].sum() > 1 else f"{kept:,} of them"
        ids = _id_ranges(stored.drop_duplicates("checksum"))
        yield (
            f"Bookie{'s' * (len(bookies) > 1)} {listing(bookies)} stored {which} ({ids}): a resend may make duplicates."
        )


def _id_ranges(entries: pd.DataFrame) -> str:
    spans = entries.groupby("ledger")["entry"].agg(["min", "max"])
    return listing((f"{n}:{a}" if a == b else f"{n}:{a} to {n}:{b}" for n, a, b in spans.itertuples()), most=3)


def _delayed(late: pd.DataFrame) -> Iterator[str]:
    if len(late):
        topics = _names(late["topic"].dropna(), "topic")
        yield (
            f"From {clock(late['time_ns'].min())} UTC, {count(late['messages'].sum(), 'message')} waited up to "
            f"{seconds(late['waited_s'].max())} for a receipt{f', on {topics}' if topics else ''}."
        )


def _resent(hit: pd.DataFrame) -> Iterator[str]:
    if again := hit["messages"][hit["copies"] > 1].sum():
        yield (
            f"At least {count(again, 'message')} had to be sent again; without deduplication, a resend "
            "can be stored twice."
        )


def _names(names: Iterable[str], noun: str) -> str:
    distinct = sorted(set(names))
    return printable(listing(distinct)) if len(distinct) < 3 else count(len(distinct), noun)


def _cut_off(t: Tables, onsets: pd.Series) -> pd.DataFrame:
    """Sessions that were open on those streams and did not outlive the trouble, with when each came `back_ns`."""
    parts = []
    for role, sessions in (("producer", producer_sessions(t)), ("consumer", consumer_sessions(t))):
        following = sessions.astype({"time_ns": "Int64"}).groupby(["host", "label", "topic"])["time_ns"].shift(-1)
        own = sessions.assign(role=role, back_ns=following).join(onsets.rename("onset_ns"), on="stream", how="inner")
        parts.append(own[(own["end_ns"] >= own["onset_ns"]) & (own["back_ns"] >= own["onset_ns"]).fillna(False)])
    return pd.concat(part[["role", "label", "topic", "onset_ns", "back_ns"]] for part in parts)


def _reconnects(cut_off: pd.DataFrame) -> Iterator[str]:
    if len(cut_off):
        who = listing(count(own["label"].nunique(), role) for role, own in cut_off.groupby("role"))
        times = cut_off.groupby(["role", "label", "topic"]).size().max()
        longest = seconds((cut_off["back_ns"] - cut_off["onset_ns"]).max() / 1e9)
        often = f" up to {times:,} times" if times > 1 else ""
        yield f"{who} had to reconnect{often}, and went without the broker for as long as {longest}."


def _sees_publishes(t: Tables) -> bool:
    return bool(len(t.sends) and sight(t)["whole"][t.connections["frames"] > 0].all())


def _bookie_waits(t: Tables, calls: pd.DataFrame) -> str:
    never, late = calls["wait_s"].isna().sum(), calls["wait_s"].dropna()
    parts = [f"{count(never, 'request')} to bookies got no reply"] if never else []
    if len(late):
        parts.append(f"{count(len(late), 'request')} to bookies waited up to {seconds(late.max())}")
    felt = "No publish was held up by them." if _sees_publishes(t) else "What producers felt is not in this capture."
    return f"From {clock(calls['time_ns'].min())} UTC, {listing(parts)}. {felt}"
