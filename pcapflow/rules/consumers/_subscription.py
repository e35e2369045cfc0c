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
from pcapflow.analysis.usage import usage
from pcapflow.model.finding import Evidence, Scope
from pcapflow.model.ids import Consumer, Endpoint, Subject, SubscriptionId
from pcapflow.model.merging import InAnyCase, Names
from pcapflow.model.metrics import Largest, Total, longest
from pcapflow.model.words import count, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import parts
from pcapflow.rules.consumers._result import Consumers, Place

Source = Callable[[Tables], pd.DataFrame]  # a derived table that has a `session`


@derived
def _rows_by_group(t: Tables, source: Source) -> dict[int, Any]:
    group = peers(t)["group"].to_numpy()[source(t)["session"]]
    return dict(pd.Series(group).groupby(group).indices)


@derived
def _records(t: Tables) -> tuple[dict[int, Any], dict[int, Any]]:
    """The rows of `groups` and `members`. To take one row from a table costs as much as to take a thousand."""
    return {row.Index: row for row in groups(t).itertuples()}, {row.Index: row for row in members(t).itertuples()}


@derived
def _proxies(t: Tables) -> set[str]:
    u = usage(t)
    return set(u["client_host"][u["relayed"]])


@derived
def _hosts_of_several_clients(t: Tables) -> set[str]:
    """A client has one connection to each broker, unless it is told otherwise."""
    s = peers(t)
    connections = s[~s["ended"]].groupby(["host", "broker"])["stream"].nunique()
    return {host for host, _ in connections.index[connections > 1]} | _proxies(t)


def known(value: Any) -> Any:
    return None if pd.isna(value) else value


def setting(value: Any) -> Largest | None:
    """For a table, which would add up a plain number over the partitions."""
    return None if pd.isna(value) else Largest(value)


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

    def consumer(self, member: int) -> Consumer:
        own, sessions = self.member(member), self.sessions[self.sessions["member"] == member]
        named = bool(sessions["name"].notna().any())
        # Without names, two connections of one host are more likely a pool than two processes at fault alike.
        alone = own.host not in _hosts_of_several_clients(self.t) if named else own.host not in _proxies(self.t)
        alone &= (self.members["host"] == own.host).sum() == 1
        return Consumer(
            own.label, Endpoint(own.host), named, parts.connections(self.t, sessions["stream"]), bool(alone)
        )

    def consumers(self, these: Iterable[int]) -> Consumers:
        return Consumers(map(self.consumer, these))

    def subjects(self, these: Iterable[int] = (), *others: str | None) -> Names[Subject]:
        return Names((*self.consumers(these), *filter(None, others)))

    def names(self, these: Iterable[int]) -> str:
        return listing((self.member(member).label for member in these), most=3)

    def row_heading(self, member: int) -> tuple[str, str]:
        """The first two cells of its row in a table, which are the same on every partition."""
        consumer = self.consumer(member)
        return "(no name)" if consumer.worker == consumer.host.host else consumer.label, consumer.host.host

    @property
    def topic(self) -> str | None:
        return None if pd.isna(self.facts.whole_topic) else str(self.facts.whole_topic)

    def first(self, most: int, suspects: pd.DataFrame) -> pd.DataFrame:
        """Those to look at closely, of suspects that come worst first. Each costs milliseconds."""
        self._passed_over = max(0, len(suspects) - most)
        return suspects.head(most)

    @property
    def id(self) -> SubscriptionId:
        return SubscriptionId(self.topic, self.facts.subscription if self.topic else self.facts.label)

    @property
    def place(self) -> Place:
        unexamined, s = Largest(self._passed_over), self.sessions
        if self.topic is None:
            ledger = self.t.deliveries["ledger"][self.sent.index[:1]]
            return Place(ledgers=Names(ledger.tolist()), unexamined=unexamined, inferred=InAnyCase(True))
        return Place(
            named=Names([self.id]),
            types=Names(s["subscription_type"].dropna()),
            partitions=Names(s["topic"].dropna()),
            libraries=Names(self.members["version"].dropna()),
            unexamined=unexamined,
            inferred=InAnyCase(s["subscription_type"].isna().any()),
        )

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

    def ack_times(self, start_ns: int, end_ns: int) -> dict[int, Largest]:
        """For each member, the median time from delivery to acknowledgement."""
        sent = self.during(start_ns, end_ns)
        acked = sent[sent["fate"] == Fate.ACKED]
        medians = ((acked["settled_ns"] - acked["time_ns"]) / 1e9).groupby(acked["member"]).median()
        return {member: longest(value) for member, value in medians.items()}

    def scope(self, start_ns: int, end_ns: int) -> Scope:
        return parts.scope(self.t, start_ns, end_ns, self.sessions["stream"], self.sessions["topic"], [self.id])

    def messages(self, rows: pd.DataFrame, at_least: bool = False) -> Total:
        return parts.total(self.t, rows, "messages", at_least=at_least)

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
