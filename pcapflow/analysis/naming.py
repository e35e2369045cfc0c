"""Match sessions whose SUBSCRIBE or PRODUCER was missed to those that the broker's stats list.

Stats give a producer's id, but no consumer's. A connection may carry consumers that the stats do not list, and one
that they list may have been silent throughout. So an address is never enough, even where only one of each is seen.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pcapflow.analysis.narrow import ledger_topics
from pcapflow.analysis.peers import peers
from pcapflow.analysis.sessions import producer_sessions
from pcapflow.model.arrays import Array
from pcapflow.model.listed import Listed
from pcapflow.pipeline.tables import Tables

# Between the broker's clock and the capturing host's, under NTP, and a delivery's time on its way.
_SLACK_NS = 2 * 10**9
# What a MESSAGE adds to the entry that the broker counts.
_FRAME_BYTES = 28
# A topic's mean message size holds within the first factor. Beyond the second it is another topic's.
_SAME_SIZE, _OTHER_SIZE = 1.2, 1.5
# A consumer that averages this many messages in the capture's span was heard in it, at about its mean rate.
_BUSY_MESSAGES, _SAME_RATE = 20, 3
# This many ranges come from a ring, which the consumers' names decide. Few come from splitting, which any names share.
_RING_RANGES = 10
_BY_CHANCE = 1e-9
_RING_SLOTS = 65535


@dataclass(eq=False)
class _Session:
    key: tuple[str, int, int]
    client: str
    lane: int
    first_ns: int
    ended: bool
    times: Array  # of its deliveries
    messages: Array
    bytes: int
    ledgers: set[int]
    slots: Array


def named(t: Tables, listed: list[Listed]) -> Tables:
    """The same tables, with the names that leave no doubt."""
    ledgers = {ledger: (one.source, one.topic) for one in listed for ledger in one.ledgers}
    given = dict(_producers(t, listed, ledgers))
    consumers = [one for one in listed if one.subscription is not None]
    sessions = list(_sessions(t, consumers))
    given |= _Consumers(t, sessions, consumers, ledgers).match()
    given = dict(_by_ring(sessions, consumers)) | given
    return replace(t, given_names=given, unserved=list(_unserved(t, consumers)), derived={})


def _unserved(t: Tables, consumers: list[Listed]) -> Iterator[tuple[int, Listed]]:
    """Stats from before the capture cannot vouch for it."""
    older = t.connections[~t.connections["opened"]]
    streams = dict(zip(older["client"], older["stream"], strict=True))
    for one in consumers:
        if one.client in streams and one.last_sent_ns and one.last_sent_ns < t.start_ns < one.taken_ns:
            yield streams[one.client], one


_Sources = dict[int, tuple[str, str | None]]  # for a ledger, the `source` and `topic` of those listed on it
_Match = tuple[tuple[str, int, int], Listed]


def _was_there(one: Listed, first_ns: int) -> bool:
    """One that connected later has inherited a port."""
    return (one.connected_ns or 0) <= first_ns + _SLACK_NS


def _producers(t: Tables, listed: list[Listed], ledgers: _Sources) -> Iterator[_Match]:
    """Their receipts add to `ledgers`."""
    by_id = defaultdict(list)
    for one in listed:
        if one.subscription is None:
            by_id[one.client, one.producer_id].append(one)
    stored = t.receipts["ledger"].groupby(t.receipts["session"].to_numpy()).unique().to_dict()
    for row, s in enumerate(producer_sessions(t).to_dict("records")):
        fitting = [one for one in by_id[s["client"], s["producer_id"]] if _was_there(one, s["time_ns"])]
        if len({(one.name, one.topic) for one in fitting if one.topic or len(fitting) == 1}) == 1:
            one = max(fitting, key=lambda one: one.topic is not None)
            ledgers.update((ledger, (one.source, one.topic)) for ledger in stored.get(row, ()) if ledger > 0)
            if not s["announced"]:
                yield ("producer_id", s["stream"], s["producer_id"]), one


def _sessions(t: Tables, listed: list[Listed]) -> Iterator[_Session]:
    """The unnamed consumers that were sent something, on connections that the stats may speak of."""
    s, d, clients = peers(t), t.deliveries, {one.client for one in listed}
    s = s[~s["announced"] & (s["client"].isin(clients) | (None in clients))]
    times, sizes, ledgers = (d[column].to_numpy() for column in ("time_ns", "size", "ledger"))
    messages, hashes = d["messages"].to_numpy(np.int64, na_value=1), d["key_hash"].to_numpy(np.int64, na_value=-1)
    sent = d.groupby("session").indices
    for row, own in s.to_dict("index").items():
        if (at := sent.get(row)) is not None:
            keys = np.unique(hashes[at])
            yield _Session(
                ("consumer_id", own["stream"], own["consumer_id"]),
                own["client"],
                own["lane"],
                own["time_ns"],
                own["ended"],
                times[at],
                messages[at],
                int(sizes[at].sum(dtype=np.int64)) - _FRAME_BYTES * len(at),
                {ledger for ledger in pd.unique(ledgers[at]) if ledger > 0},
                keys[keys >= 0] % _RING_SLOTS + 1,
            )


class _Consumers:
    """Each match tells the topic of its ledgers and the subscription of its lane, and so may decide others."""

    def __init__(self, t: Tables, sessions: list[_Session], listed: list[Listed], ledgers: _Sources) -> None:
        self._t, self._ledgers = t, ledgers
        self._topics = ledger_topics(t).to_dict()
        self._lanes: dict[int, str | None] = {}
        s = peers(t)
        seen = set(s.loc[s["announced"], ["client", "label", "subscription"]].itertuples(index=False, name=None))
        self._listed: defaultdict[str | None, list[Listed]] = defaultdict(list)
        for one in listed:
            if (one.client, one.name, one.subscription) not in seen or (one.connected_ns or 0) < t.start_ns - _SLACK_NS:
                self._listed[one.client].append(one)
        self._open: defaultdict[str, list[_Session]] = defaultdict(list)
        for session in sessions:
            self._open[session.client].append(session)

    def match(self) -> dict[tuple[str, int, int], Listed]:
        given: dict[tuple[str, int, int], Listed] = {}
        while pairs := [pair for client in self._open for pair in self._decided(client)]:
            for session, one in pairs:
                given[session.key] = one if one.topic else replace(one, topic=self._topic(session))
                self._open[session.client].remove(session)
                self._listed[session.client].remove(one)
                self._lanes[session.lane] = one.subscription
                self._ledgers.update(dict.fromkeys(session.ledgers, (one.source, one.topic)))
        return given

    def _decided(self, client: str) -> Iterator[tuple[_Session, Listed]]:
        fits = [(s, one) for s in self._open[client] for one in self._listed[client] if self._possible(s, one)]
        # The stats list every consumer of their partition, so a session known to be on it is one of them.
        placed = [(s, one) for s, one in fits if one.source in (self._source(s)[0], self._topic(s))]
        if certain := _one_to_one(placed):
            yield from certain
            return
        alike = [(s, one) for s, one in fits if _size_ratio(s, one) < _OTHER_SIZE]
        rivals = Counter(one for _, one in alike)
        for s, one in _one_to_one(alike):
            if rivals[one] == 1 and _size_ratio(s, one) < _SAME_SIZE and self._was_heard(s, one):
                yield s, one

    def _source(self, s: _Session) -> tuple[str | None, str | None]:
        return next((self._ledgers[ledger] for ledger in s.ledgers if ledger in self._ledgers), (None, None))

    def _topic(self, s: _Session) -> str | None:
        return next((self._topics[ledger] for ledger in s.ledgers if ledger in self._topics), self._source(s)[1])

    def _possible(self, s: _Session, one: Listed) -> bool:
        if not _was_there(one, s.first_ns) or (s.ended and s.times[-1] < one.taken_ns - _SLACK_NS):
            return False
        if self._source(s)[0] not in (None, one.source) or (one.topic and self._topic(s) not in (None, one.topic)):
            return False
        if self._lanes.get(s.lane, one.subscription) != one.subscription:
            return False
        counted = s.times < one.taken_ns - _SLACK_NS
        if one.messages is not None and s.messages[counted].sum() > one.messages:
            return False
        if one.last_sent_ns is None:
            return True
        near = np.abs(s.times - one.last_sent_ns) <= _SLACK_NS
        return not (counted & ~near & (s.times > one.last_sent_ns)).any() and (near.any() or not self._saw_last(one))

    def _saw_last(self, one: Listed) -> bool:
        return self._t.start_ns + _SLACK_NS < (one.last_sent_ns or 0) < self._t.end_ns - _SLACK_NS

    def _was_heard(self, s: _Session, one: Listed) -> bool:
        """Whether the listed consumer has to be among the sessions that were sent something."""
        if self._saw_last(one):
            return True
        if not (one.messages and one.connected_ns and one.last_sent_ns and one.last_sent_ns > one.connected_ns):
            return False
        expected = one.messages * (self._t.end_ns - self._t.start_ns) / (one.last_sent_ns - one.connected_ns)
        return expected >= _BUSY_MESSAGES and _ratio(expected, s.messages.sum()) < _SAME_RATE


def _ratio(one: float, other: float) -> float:
    return max(one / other, other / one) if min(one, other) > 0 else math.inf


def _size_ratio(s: _Session, one: Listed) -> float:
    return _ratio(s.bytes / max(s.messages.sum(), 1), (one.bytes or 0) / (one.messages or 1))


def _one_to_one(pairs: list[tuple[_Session, Listed]]) -> list[tuple[_Session, Listed]]:
    """Sessions with one candidate, unless that is another session's only one too."""
    choices = defaultdict(list)
    for s, one in pairs:
        choices[s].append(one)
    claims = defaultdict(list)
    for s, own in choices.items():
        if len(own) == 1:
            claims[own[0]].append(s)
    return [(own[0], one) for one, own in claims.items() if len(own) == 1]


def _by_ring(sessions: list[_Session], listed: list[Listed]) -> Iterator[_Match]:
    """Stats summed over partitions have no addresses, but a ring tells a consumer's name, and no more, by its keys."""
    rings = [
        (one, np.array(sorted(one.hash_ranges)))
        for one in listed
        if one.client is None and one.name and len(one.hash_ranges) >= _RING_RANGES
    ]
    for s in sessions:
        owners = [one for one, ranges in rings if _owns(ranges, s.slots)]
        if len({one.name for one in owners}) == 1:
            yield s.key, replace(owners[0], topic=None, subscription=None)


def _owns(ranges: Array, slots: Array) -> bool:
    share = min(1.0, float((ranges[:, 1] - ranges[:, 0] + 1).sum()) / _RING_SLOTS)
    at = np.searchsorted(ranges[:, 0], slots, side="right") - 1
    return share ** len(slots) < _BY_CHANCE and bool(((at >= 0) & (slots <= ranges[at, 1])).all())
