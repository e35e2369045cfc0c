"""What trouble on some connections cost the applications, in numbers."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pcapflow.analysis.matching import clock_offset_ns, counterparts
from pcapflow.analysis.publishes import publishes
from pcapflow.analysis.quality import sight
from pcapflow.analysis.requests import bookie_calls
from pcapflow.analysis.sessions import consumer_sessions, producer_sessions
from pcapflow.analysis.spans import Axis, reaching
from pcapflow.analysis.storage import send_of
from pcapflow.analysis.waits import with_known_fate
from pcapflow.columns.wire import Array
from pcapflow.model.ids import Connection
from pcapflow.model.merging import Earliest, Record
from pcapflow.model.metrics import Distinct, Largest, Total, longest
from pcapflow.model.words import joined, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.outcomes import SLOW_S, Publishes, outcomes
from pcapflow.rules.parts import connections, total


@dataclass(frozen=True, eq=False)
class _Reconnects(Record):
    producers: Distinct
    consumers: Distinct
    times: Largest
    away_s: Largest

    def __str__(self) -> str:
        who = listing(own.of(role) for role, own in (("consumer", self.consumers), ("producer", self.producers)) if own)
        often = f" up to {self.times} times" if self.times.value > 1 else ""
        away = f", and went without the broker for as long as {self.away_s}" if self.away_s.value > 0 else ""
        return f"{who} had to reconnect{often}{away}."


@dataclass(frozen=True, eq=False)
class _BookieWaits(Record):
    since: Earliest
    unanswered: Total
    late: Total
    longest_s: Largest
    sees_publishes: bool

    def __str__(self) -> str:
        parts = [f"{self.unanswered.of('request')} to bookies got no reply"] if self.unanswered else []
        if self.late:
            parts.append(f"{self.late.of('request')} to bookies waited up to {self.longest_s}")
        felt = (
            "No publish was held up by them." if self.sees_publishes else "What producers felt is not in this capture."
        )
        return f"From {self.since} UTC, {listing(parts)}. {felt}"


@dataclass(frozen=True, eq=False)
class Harm(Record):
    publishes: Publishes
    reconnects: _Reconnects | None
    bookie_waits: _BookieWaits | None
    topics: tuple[str, ...]
    sufferers: tuple[Connection, ...]  # those of the producers that waited
    unseen: bool  # requests hung, and the capture does not show the publishes behind them
    end_ns: int  # when the last sufferer stopped waiting

    def __str__(self) -> str:
        """Empty if no harm shows."""
        felt = joined(str(self.publishes), str(self.reconnects or ""), by="\n")
        return felt or str(self.bookie_waits or "")

    def after(self, lead: str) -> str:
        return joined(lead, str(self), by="\n")


def harm_on(
    t: Tables,
    onsets: pd.Series,
    others: tuple[Tables, ...] = (),
    until_ns: int | None = None,
    spells: pd.DataFrame | None = None,
) -> Harm:
    """`onsets` holds, for each troubled stream, when its trouble began. The streams may lead to brokers or bookies.

    So that what another fault did on the same streams is left out, give `until_ns` if the trouble ended, and `spells`
    (two columns: starts and ends) if it came and went.
    """
    for other in () if len(t.sends) else others:
        streams = counterparts(t, other)[onsets.index]
        if len(other.sends) and (streams >= 0).any():
            # That capture point sees the publishes, and this one does not.
            offset_ns = clock_offset_ns(t, other) or 0
            there = (onsets + offset_ns).set_axis(streams)[streams >= 0]
            harm = harm_on(
                other, there, (), until_ns and until_ns + offset_ns, None if spells is None else spells + offset_ns
            )
            return replace(harm, end_ns=harm.end_ns - offset_ns)
    # On a proxy, the frames are those of the client's leg.
    onsets = onsets.groupby(t.connections["relays"].fillna(t.connections["stream"])[onsets.index].to_numpy(int)).min()
    calls = _mostly_within(t, _suffering(t, bookie_calls(t), onsets, until_ns), spells)
    sent = publishes(t)
    rows = np.union1d(_mostly_within(t, _suffering(t, sent, onsets, until_ns), spells).index, send_of(t, calls))
    rows = np.union1d(rows, _queued_behind(t, calls, until_ns))
    hit = outcomes(t, with_known_fate(t, sent.loc[rows[rows >= 0]]))
    cut_off = _cut_off(t, onsets.drop(_served_after(t, until_ns), errors="ignore"))
    ends = (hit["time_ns"] + (hit["waited_s"] * 1e9).astype("int64"), cut_off["back_ns"].dropna(), onsets)
    return Harm(
        Publishes.of(t, hit),
        _reconnects(cut_off) if len(cut_off) else None,
        _bookie_waits(t, calls) if len(calls) else None,
        tuple(sorted({*hit["topic"].dropna(), *cut_off["topic"].dropna()})),
        connections(t, hit["stream"]),
        bool(calls["wait_s"].isna().any()) and not _sees_publishes(t),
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


def _mostly_within(t: Tables, requests: pd.DataFrame, spells: pd.DataFrame | None) -> pd.DataFrame:
    """Those that spent at least half of their wait in the spells. Of a wait in vain, its beginning counts."""
    if spells is None:
        return requests
    axis, wait_s = Axis(t.start_ns), requests["wait_s"].fillna(SLOW_S)
    troubled = reaching(1, *(axis.place(0, spells[column]) for column in spells))
    until_ns = requests["time_ns"] + (wait_s * 1e9).astype("int64")
    return requests[2 * troubled.seconds_within(axis.place(0, requests["time_ns"]), axis.place(0, until_ns)) >= wait_s]


def _queued_behind(t: Tables, calls: pd.DataFrame, until_ns: int | None) -> pd.Index:
    """A ledger's entries are confirmed in order, so an add that hangs holds up the publishes after it."""
    hung, adds = calls[calls["operation"] == "ADD_ENTRY"], bookie_calls(t)
    if hung.empty:
        return hung.index
    first = publishes(t).reindex(send_of(t, hung))
    # Once the publishes of the hung adds are confirmed, nothing is queued behind them.
    freed_ns = (first["time_ns"] + first["wait_s"] * 1e9).fillna(t.end_ns).max()
    later = adds[
        adds["ledger"].isin(hung["ledger"].dropna())
        & adds["time_ns"].between(hung["time_ns"].min(), min(freed_ns, until_ns or t.end_ns))
    ]
    rows = send_of(t, later)
    sent = publishes(t).loc[rows[rows >= 0]]
    return sent.index[sent["wait_s"] >= SLOW_S]


def _served_after(t: Tables, until_ns: int | None) -> Array:
    """The streams that outlived the trouble. What was held up may still arrive just after it."""
    last_ns = until_ns + round(SLOW_S * 1e9) if until_ns else t.end_ns
    return np.concatenate([f["stream"][f["time_ns"] > last_ns].unique() for f in (t.receipts, t.deliveries)])


def _cut_off(t: Tables, onsets: pd.Series) -> pd.DataFrame:
    """Sessions that were open on those streams and did not outlive the trouble, with when each came `back_ns`."""
    parts = []
    for role, sessions in (("producer", producer_sessions(t)), ("consumer", consumer_sessions(t))):
        following = sessions.astype({"time_ns": "Int64"}).groupby(["host", "label", "topic"])["time_ns"].shift(-1)
        own = sessions.assign(role=role, back_ns=following).join(onsets.rename("onset_ns"), on="stream", how="inner")
        # A client that is reset first is back a moment before the server learns of it.
        came_back = (own["back_ns"] >= own["onset_ns"] - round(SLOW_S * 1e9)).fillna(False)
        parts.append(own[came_back & (own["end_ns"] >= own[["onset_ns", "back_ns"]].min(axis=1))])
    return pd.concat(part[["role", "label", "topic", "onset_ns", "back_ns"]] for part in parts)


def _reconnects(cut_off: pd.DataFrame) -> _Reconnects:
    return _Reconnects(
        Distinct.among(cut_off["label"][cut_off["role"] == "producer"]),
        Distinct.among(cut_off["label"][cut_off["role"] == "consumer"]),
        times=Largest(cut_off.groupby(["role", "label", "topic"], dropna=False).size().max()),
        away_s=longest((cut_off["back_ns"] - cut_off["onset_ns"]).max() / 1e9),
    )


def _sees_publishes(t: Tables) -> bool:
    return bool(len(t.sends) and sight(t)["whole"][t.connections["frames"] > 0].all())


def _bookie_waits(t: Tables, calls: pd.DataFrame) -> _BookieWaits:
    never = calls["wait_s"].isna()
    return _BookieWaits(
        Earliest(int(calls["time_ns"].min())),
        unanswered=total(t, calls[never]),
        late=total(t, calls[~never]),
        longest_s=longest(calls["wait_s"].fillna(0).max()),
        sees_publishes=_sees_publishes(t),
    )
