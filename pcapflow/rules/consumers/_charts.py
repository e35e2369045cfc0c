"""The charts of the consumer rules. `first` are the members to draw if not all fit."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis.fates import Fate
from pcapflow.analysis.peers import peers
from pcapflow.analysis.permits import balances
from pcapflow.analysis.spans import level
from pcapflow.model.finding import CAPTURE_TIME, Chart, Mark, Series
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import parts
from pcapflow.rules.consumers._subscription import Subscription

# More lines or bars than this cannot be told apart.
_MOST_LINES, _MOST_BARS = 6, 20


def tally_chart(t: Tables, title: str, unit: str, lines: dict[str, pd.Series]) -> Chart:
    """Each line counts up its times. One that stops early goes on level."""
    end_ns = max((times.max() for times in lines.values() if len(times)), default=0)
    series = (
        parts.series(
            name, (np.append(np.sort(times), end_ns) - t.start_ns) / 1e9, np.r_[1 : len(times) + 1, len(times)]
        )
        for name, times in lines.items()
        if len(times)
    )
    return _over_time(title, unit, series)


def shares_chart(sub: Subscription, present: pd.DataFrame) -> Chart:
    shown = present if len(present) <= _MOST_BARS else present.iloc[np.r_[: _MOST_BARS // 2, -_MOST_BARS // 2 : 0]]
    bars = Series("Messages", tuple(shown["label"]), tuple(shown["messages"].tolist()))
    return Chart("Messages by consumer", Mark.BARS, "Consumer", "Messages", (bars,))


def held_chart(sub: Subscription, first: Iterable[int]) -> Chart:
    lines = []
    owner, starts, ends, messages = (sub.sent[c].to_numpy() for c in ("member", "time_ns", "settled_ns", "messages"))
    still_open = (sub.sent["fate"] == Fate.OPEN).to_numpy()
    for member in _shown(sub, first):
        own = owner == member
        times, held = level(starts[own], ends[own], messages[own])
        # What is open at the end was not given back.
        held[times == sub.t.end_ns] = messages[own & still_open].sum()
        stay = sub.member(member)
        times, held = np.append(stay.start_ns, times), np.append(0, held)
        # One that gets nothing is a line along 0, for as long as it stays.
        lines.append(_line(sub, member, np.append(times, max(stay.end_ns, times[-1])), np.append(held, held[-1])))
    return _over_time("Messages held by each consumer", "Unacknowledged messages", lines)


def permits_charts(sub: Subscription, first: Iterable[int]) -> list[Chart]:
    """None where no balance is known."""
    lines = []
    b = sub.rows(balances).dropna()
    session, starts, ends, balance = (b[c].to_numpy() for c in ("session", "time_ns", "until_ns", "balance"))
    owner = peers(sub.t)["member"].to_numpy()[session]
    for member in _shown(sub, first):
        own = (owner == member) & (ends > starts)
        if own.any():
            times, sums = level(starts[own], ends[own], balance[own])
            lines.append(_line(sub, member, times, np.append(sums[:-1], sums[-2])))
    return [_over_time("Permits of each consumer", "Permits, all partitions", lines)] if lines else []


def _shown(sub: Subscription, first: Iterable[int]) -> list[int]:
    return list(dict.fromkeys((*first, *sub.members.index[:_MOST_LINES])))[:_MOST_LINES]


def _line(sub: Subscription, member: int, times_ns: Any, values: Any) -> Series:
    return parts.series(sub.names([member]), (times_ns - sub.t.start_ns) / 1e9, values)


def _over_time(title: str, unit: str, lines: Iterable[Series]) -> Chart:
    return Chart(title, Mark.STEPS, CAPTURE_TIME, unit, tuple(lines))
