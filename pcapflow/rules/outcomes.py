"""What became of publishes that were held up: lost, late or sent again, as rows and in words."""

from collections.abc import Iterable, Iterator

import pandas as pd

from pcapflow.analysis.publishes import publishes
from pcapflow.analysis.requests import bookie_calls
from pcapflow.analysis.sessions import producer_sessions
from pcapflow.model.text import printable
from pcapflow.model.words import clock, count, listing, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.parts import first_row

# A healthy publish takes milliseconds. Anything that waits this long is felt, and is not merely pending at the end.
SLOW_S = 1.0
# The worst topics get a line each, and the rest one line together.
_MAX_TOPICS = 4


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
    lost, late = lost_and_late(hit)
    return [*_unconfirmed(t, lost), *_delayed(late), *_resent(hit)]


def lost_and_late(hit: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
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
