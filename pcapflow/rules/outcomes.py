"""What became of publishes that were held up: lost, late or sent again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.publishes import publishes
from pcapflow.analysis.requests import bookie_calls, ids
from pcapflow.analysis.sessions import producer_sessions
from pcapflow.columns.wire import Array, mix
from pcapflow.model.merging import Mergeable, Names
from pcapflow.model.metrics import Largest, Metric, Total
from pcapflow.model.text import printable
from pcapflow.model.words import clock, count, listing, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.parts import first_row, total

# A healthy publish takes milliseconds. Anything that waits this long is felt, and is not merely pending at the end.
SLOW_S = 1.0
# The worst topics get a line each, and the rest one line together.
_MAX_TOPICS = 4


def _identity(sent: pd.DataFrame) -> Array:
    """The same for each sending of an entry, at any capture point. Without a checksum, its producer has to tell."""
    checksum = ids(sent["checksum"])
    producer = np.where(sent["checksum"].isna(), sent["producer_id"], -1)
    return mix(checksum, sent["sequence_id"], producer)


def outcomes(t: Tables, hit: pd.DataFrame) -> pd.DataFrame:
    """One row an entry, however often it was sent: `waited_s` runs to its first receipt, or its producer's end."""
    sent = publishes(t)
    copies = sent[sent["checksum"].isin(hit["checksum"].dropna()) | sent.index.isin(hit.index)]
    receipt_ns = (copies["time_ns"] - t.start_ns) + copies["wait_s"] * 1e9
    summary = receipt_ns.groupby(_identity(copies)).agg(receipt_ns="min", copies="size")
    hit = hit.assign(identity=_identity(hit)).drop_duplicates("identity").join(summary, on="identity")
    hit = hit.join(producer_sessions(t)[["topic", "label", "ended", "end_ns"]], on="session")
    until_ns = hit["receipt_ns"].fillna(hit["end_ns"] - t.start_ns)
    waited_s = ((until_ns - (hit["time_ns"] - t.start_ns)) / 1e9).clip(lower=0)
    return hit.assign(unconfirmed=hit["receipt_ns"].isna(), waited_s=waited_s)


@derived
def _published(t: Tables) -> Total:
    return total(t, t.sends, "messages")


@dataclass(frozen=True, eq=False)
class Publishes(Mergeable):
    """Entries that were held up. Each is known by its content, so it counts once wherever it was seen."""

    entries: pd.DataFrame
    stored_on: Names[str]  # the bookies that took entries which got no receipt
    published: Total  # all messages, held up or not

    @classmethod
    def of(cls, t: Tables, hit: pd.DataFrame) -> Self:
        """From `outcomes`."""
        calls, lost = bookie_calls(t), hit["checksum"][hit["unconfirmed"]].dropna()
        stored = calls[calls["checksum"].isin(lost) & (calls["status"] == "EOK")]
        places = stored.drop_duplicates("checksum").set_index("checksum")[["ledger", "entry"]]
        kept = ["identity", "time_ns", "messages", "unconfirmed", "waited_s", "copies", "ended", "topic", "label"]
        entries = hit[[*kept, "checksum"]].join(places, on="checksum").astype({"topic": "str", "label": "str"})
        return cls(entries.reset_index(drop=True), Names(stored["bookie"].unique()), _published(t))

    @classmethod
    def merged(cls, parts: Sequence[Self], overlapping: bool) -> Self:
        """Where two points disagree on an entry, the worse fate stands."""
        every = pd.concat(part.entries for part in parts)
        worst_first = every.sort_values(["unconfirmed", "waited_s"], ascending=False, kind="stable")
        return cls(
            worst_first.groupby("identity", as_index=False, sort=False).first(),
            Names.merged([part.stored_on for part in parts], overlapping),
            Total.merged([part.published for part in parts], overlapping=True),
        )

    @property
    def _lost(self) -> pd.DataFrame:
        return self.entries[self.entries["unconfirmed"]]

    @property
    def _late(self) -> pd.DataFrame:
        return self.entries[~self.entries["unconfirmed"] & (self.entries["waited_s"] >= SLOW_S)]

    @property
    def unconfirmed(self) -> Metric:
        """The messages that never got a receipt."""
        return Largest(int(self._lost["messages"].sum()))

    @property
    def delayed(self) -> Metric:
        """The messages whose receipt came late."""
        return Largest(int(self._late["messages"].sum()))

    def __str__(self) -> str:
        return "\n".join((*self._of_the_lost(), *self._of_the_late(), *self._of_the_resent()))

    def _of_the_lost(self) -> Iterator[str]:
        if (lost := self._lost).empty:
            return
        yield (
            f"{self.unconfirmed} of the {self.published.of('message')} captured got no receipt, from "
            f"{clock(lost['time_ns'].min())} UTC on."
        )
        names = lost["topic"].fillna("producer " + lost["label"])
        topics = lost.sort_values("waited_s", ascending=False, kind="stable").groupby(names, sort=False)
        for _, (name, own) in zip(range(_MAX_TOPICS), topics, strict=False):
            worst, messages = first_row(own), count(own["messages"].sum(), "message")
            until = "the producer closed" if worst.ended else "the capture ended"
            yield f"  {printable(name)}  {messages}, {seconds(worst.waited_s)} until {until}"
        if len(topics) > _MAX_TOPICS:
            yield f"  and {len(topics) - _MAX_TOPICS:,} more"
        stored = lost.dropna(subset="entry")
        if kept := stored["messages"].sum():
            which = f"all {kept:,}" if kept == self.unconfirmed.value > 1 else f"{kept:,} of them"
            bookies = f"{'Bookies' if len(self.stored_on) > 1 else 'Bookie'} {listing(sorted(self.stored_on))}"
            yield f"{bookies} stored {which} ({_id_ranges(stored)}): a resend may make duplicates."

    def _of_the_late(self) -> Iterator[str]:
        if len(late := self._late):
            topics = sorted(set(late["topic"].dropna()))
            named = printable(listing(topics)) if len(topics) < 3 else count(len(topics), "topic")
            yield (
                f"From {clock(late['time_ns'].min())} UTC, {self.delayed.of('message')} waited up to "
                f"{seconds(late['waited_s'].max())} for a receipt{f', on {named}' if named else ''}."
            )

    def _of_the_resent(self) -> Iterator[str]:
        if again := self.entries["messages"][self.entries["copies"] > 1].sum():
            yield (
                f"At least {count(again, 'message')} had to be sent again; without deduplication, a resend "
                "can be stored twice."
            )


def _id_ranges(entries: pd.DataFrame) -> str:
    spans = entries.groupby("ledger")["entry"].agg(["min", "max"])
    return listing((f"{n}:{a}" if a == b else f"{n}:{a} to {n}:{b}" for n, a, b in spans.itertuples()), most=3)
