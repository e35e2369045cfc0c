"""One suspect subscription, up close, and the parts of a finding that all consumer rules share."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.fates import Fate, fates
from pcapflow.analysis.groups import groups, idle, members
from pcapflow.analysis.peers import peers
from pcapflow.analysis.sessions import flows, producer_sessions
from pcapflow.analysis.spans import TICK_NS, Axis
from pcapflow.model.finding import Evidence, Scope
from pcapflow.model.words import count, listing, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import parts

Source = Callable[[Tables], pd.DataFrame]  # a derived table that has a `session`


@derived
def _rows_by_group(t: Tables, source: Source) -> dict[int, Any]:
    group = peers(t)["group"].to_numpy()[source(t)["session"]]
    return dict(pd.Series(group).groupby(group).indices)


@derived
def _records(t: Tables) -> tuple[dict[int, Any], dict[int, Any]]:
    """The rows of `groups` and `members`. To take one row from a table costs as much as to take a thousand."""
    return {row.Index: row for row in groups(t).itertuples()}, {row.Index: row for row in members(t).itertuples()}


def known(value: Any) -> Any:
    return None if pd.isna(value) else value


def first_and_last_ns(rows: pd.DataFrame) -> tuple[int, int]:
    return int(rows["time_ns"].min()), int(rows["time_ns"].max())


def lasts_to_the_end(t: Tables, end_ns: Any) -> Any:
    """Whether it was the capture that ended then, and not the fault."""
    lasts = end_ns >= t.end_ns - TICK_NS
    for gap_ns, _ in t.unseen:
        lasts |= abs(end_ns - gap_ns) <= TICK_NS
    return lasts


def entry_id(t: Tables, delivery: Any) -> str:
    """As pulsar-admin writes it."""
    return f"{t.deliveries['ledger'][delivery]}:{t.deliveries['entry'][delivery]}"


class Subscription:
    """One row of `groups`, with its rows of `peers` (`sessions`), of `members` and of `fates` (`sent`)."""

    def __init__(self, t: Tables, group: int) -> None:
        self.t, self.group = t, group
        facts, self._members = _records(t)
        self.facts = facts[group]
        self.sessions = peers(t)[peers(t)["group"] == group]
        self.members = members(t)[members(t)["group"] == group]
        self.sent = self.rows(fates)
        self._passed_over = 0

    def rows(self, source: Source, member: int | None = None) -> pd.DataFrame:
        table, rows = source(self.t), _rows_by_group(self.t, source).get(self.group, np.empty(0, np.int64))
        if member is not None:
            rows = rows[peers(self.t)["member"].to_numpy()[table["session"].to_numpy()[rows]] == member]
        return table.take(rows)

    def member(self, member: int) -> Any:
        return self._members[member]

    def labels(self, these: Iterable[int]) -> tuple[str, ...]:
        """Those members as subjects of a finding."""
        return tuple(dict.fromkeys(self.member(member).label for member in these))

    def names(self, these: Iterable[int]) -> str:
        return listing((self.member(member).label for member in these), most=3)

    def who(self, member: int) -> str:
        own = self.member(member)
        return f"{own.label} ({own.host})" if own.announced or own.host not in own.label else f"Consumer {own.label}"

    @property
    def topic(self) -> str | None:
        return None if pd.isna(self.facts.whole_topic) else str(self.facts.whole_topic)

    @property
    def where(self) -> str:
        """A line that places the finding, and owns up to what was passed over."""
        more = f" {count(self._passed_over, 'more suspect')} went unexamined, so the true counts may be higher."
        return self._place() + more * bool(self._passed_over)

    def first(self, most: int, suspects: pd.DataFrame) -> pd.DataFrame:
        """Those to look at closely, of suspects that come worst first. Each costs milliseconds."""
        self._passed_over = max(0, len(suspects) - most)
        return suspects.head(most)

    def _place(self) -> str:
        facts = self.facts
        if self.topic is None:
            ledgers = listing(self.t.deliveries["ledger"][self.sent.index].unique(), most=3)
            return f"Topic and subscription are unknown: these consumers share the entries of ledger {ledgers}."
        partitions = f", {facts.partitions} partitions" if facts.partitions > 1 else ""
        clients = listing(self.members["version"].dropna().unique(), most=2)
        said = f"{self.topic}{partitions}; subscription {facts.subscription}, {facts.subscription_type}", clients
        return "; ".join(filter(None, said)) + "."

    def during(self, start_ns: int, end_ns: int) -> pd.DataFrame:
        return self.sent[self.sent["time_ns"].between(start_ns, end_ns)]

    def present(self, start_ns: int, end_ns: int) -> pd.DataFrame:
        """The members of that time, with the `messages` that they got in it and their `idle_s`, busiest first."""
        m, axis = self.members, Axis(self.t.start_ns)
        m = m[(m["start_ns"] <= end_ns) & (m["end_ns"] >= start_ns)]
        got = self.during(start_ns, end_ns).groupby("member")["messages"].sum().reindex(m.index, fill_value=0)
        idle_s = idle(self.t).seconds_within(axis.place(m.index, start_ns), axis.place(m.index, end_ns))
        return m.assign(messages=got, idle_s=idle_s).sort_values("messages", ascending=False, kind="stable")

    def lane(self, lane: int) -> tuple[pd.DataFrame, str]:
        """What was sent on one partition, and that partition's name."""
        own = self.sessions[self.sessions["lane"] == lane]
        return self.sent[self.sent["session"].isin(own.index)], own["topic"].iloc[0]

    def company(self, sent: pd.DataFrame) -> Any:
        """For each of these rows of `sent`, how many consumers its partition had at the time."""
        s, axis = self.sessions, Axis(self.t.start_ns)
        at = axis.place(s["lane"][sent["session"]], sent["time_ns"])
        joins, leaves = (np.sort(axis.place(s["lane"], s[column])) for column in ("time_ns", "end_ns"))
        return np.searchsorted(joins, at, side="right") - np.searchsorted(leaves, at)

    def passed_over(self, start_ns: int, end_ns: int, lane: int | None = None) -> int:
        """How many entry ids lie between those that were sent in that time, and had gone to nobody by its end."""
        sent = self.sent if lane is None else self.lane(lane)[0]
        d = self.t.deliveries.loc[sent.index[sent["time_ns"] < end_ns - TICK_NS], ["ledger", "entry", "time_ns"]]
        first = d["ledger"].map(d[d["time_ns"] >= start_ns].groupby("ledger")["entry"].min())
        own = d[d["entry"] >= first].groupby("ledger")["entry"]
        return int((own.max() - own.min() + 1 - own.nunique()).sum())

    def producer_version(self, names: Iterable[str]) -> str | None:
        p = producer_sessions(self.t)
        return next(iter(p["version"][p["name"].isin(list(names))].dropna()), None)

    def ack_times(self, start_ns: int, end_ns: int) -> dict[int, str]:
        """For each member, the median time from delivery to acknowledgement."""
        sent = self.during(start_ns, end_ns)
        acked = sent[sent["fate"] == Fate.ACKED]
        medians = ((acked["settled_ns"] - acked["time_ns"]) / 1e9).groupby(acked["member"]).median()
        return {member: seconds(value) for member, value in medians.items()}

    def scope(self, start_ns: int, end_ns: int) -> Scope:
        name = f"{self.topic} {self.facts.subscription}" if self.topic else f"? {self.facts.label}"
        return parts.scope(self.t, start_ns, end_ns, self.sessions["stream"], self.sessions["topic"], [name])

    def cite(self, rows: pd.DataFrame, note: str) -> list[Evidence]:
        """The first of the rows, if there is one."""
        if rows.empty:
            return []
        return [parts.cite_packet(self.t, rows["stream"].iat[0], rows["serial"].iat[0], rows["time_ns"].iat[0], note)]

    def cite_grant(self, member: int, before_ns: int) -> list[Evidence]:
        grants = self.rows(flows, member)
        last = grants[grants["time_ns"] <= before_ns].tail(1)
        return self.cite(last, f"{self.names([member])} grants {count(last['permits'].sum(), 'permit')}.")


def in_order(*cited: list[Evidence]) -> tuple[Evidence, ...]:
    """By time, and each packet once."""
    once = {(item.file, item.packet): item for items in reversed(cited) for item in items}
    return tuple(sorted(once.values(), key=lambda item: (item.time_ns, item.packet)))
