"""The finding that the two rules about hoarding share."""

import math

from pcapflow.analysis.fates import Fate
from pcapflow.model.finding import Confidence, Evidence, Finding, Remedy, Severity
from pcapflow.model.words import clock, count, duration, seconds
from pcapflow.rules import parts
from pcapflow.rules.consumers._charts import held_chart, permits_charts, shares_chart
from pcapflow.rules.consumers._hoards import Hoard
from pcapflow.rules.consumers._subscription import Subscription, in_order, known


def hoard_finding(
    sub: Subscription, found: list[Hoard], *, title: str, why: str, remedy: Remedy, doubt: str, also: list[str]
) -> Finding:
    """`also` are subjects beside the consumers."""
    worst = found[0]
    hoarders = list(dict.fromkeys(hoard.member for hoard in found))
    start_ns, end_ns = min(hoard.start_ns for hoard in found), max(hoard.end_ns for hoard in found)
    present, ack_times = sub.present(worst.start_ns, worst.end_ns), sub.ack_times(worst.start_ns, worst.end_ns)
    present = present.loc[list(dict.fromkeys((worst.member, *present.index)))]
    longest_s = max((hoard.held["done_ns"] - hoard.held["time_ns"]).max() for hoard in found) / 1e9
    if not sub.facts.named:
        doubt += " With SUBSCRIBE missed, the others may also be paused, or have a lower priority."
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.LIKELY if worst.stepwise and sub.facts.named else Confidence.POSSIBLE,
        title=title,
        subjects=(*sub.labels(hoarders), *also),
        metrics={"messages": worst.messages, "held": worst.peak, "idle_s": worst.idle_s, "longest_held_s": longest_s},
        scope=sub.scope(start_ns, end_ns),
        harm=f"{_harm(sub, found, longest_s)}\n{sub.where}",
        table=parts.table(
            ("Consumer", "Host", "Queue size", "Permits in all", "Messages", "Median to ack", "Idle"),
            (
                (m.label, m.host, known(m.queue), known(m.permits), m.messages, ack_times.get(m.Index), _idle(m.idle_s))
                for m in present.itertuples()
            ),
        ),
        why=why,
        evidence=_evidence(sub, worst),
        remedy=remedy,
        doubt=doubt,
        charts=(
            held_chart(sub, [*hoarders, *worst.idlers]),
            *permits_charts(sub, [*hoarders, *worst.idlers]),
            shares_chart(sub, present),
        ),
    )


def _idle(idle_s: float) -> str:
    return f"{idle_s:,.0f} s"


def _harm(sub: Subscription, found: list[Hoard], longest_s: float) -> str:
    worst = found[0]
    idle_s = sub.present(worst.start_ns, worst.end_ns)["idle_s"][worst.idlers]
    text = (
        f"From {clock(worst.start_ns)} UTC, while those messages waited, {sub.names([idle_s.idxmax()])} sat idle for "
    )
    text += f"{duration(idle_s.max())}. "
    if left := worst.held["messages"][
        (worst.held["fate"] != Fate.ACKED) & (worst.held["done_ns"] == worst.end_ns)
    ].sum():
        text += f"After {duration(worst.seconds)}, {left:,} of the {worst.messages:,} were still unacknowledged."
    elif worst.peak == worst.messages:
        hands = min(len(worst.idlers) + 1, worst.messages)
        spread_s = worst.seconds * math.ceil(worst.messages / hands) / worst.messages
        text += f"The work took {duration(worst.seconds)}. Spread over {hands} consumers as fast, it would have taken "
        text += f"about {duration(spread_s)}."
    else:
        text += f"{count(worst.messages, 'message')} took up to {seconds(longest_s)} from delivery to acknowledgement."
    if len(found) > 1:
        text += f" It happened at least {len(found)} times, at {sub.names(dict.fromkeys(h.member for h in found))}."
    return text


def _evidence(sub: Subscription, hoard: Hoard) -> tuple[Evidence, ...]:
    name, held = sub.names([hoard.member]), hoard.held
    size = int(held["messages"].iloc[0])
    arrives = (
        f"A batch of {size:,} goes" if size > 1 else f"The first of {hoard.messages:,} messages that it holds goes"
    )
    acked = held[held["fate"] == Fate.ACKED].sort_values("settled_ns", kind="stable")
    replies = [
        sub.cite(
            sub.t.acks.iloc[[row.ack]],
            f"{name} acknowledges {which} {seconds((row.settled_ns - row.time_ns) / 1e9)} after delivery.",
        )
        for which, rows in (("the batch" if size > 1 else "one", acked.head(1)), ("another", acked.iloc[1:].tail(1)))
        for row in rows.itertuples()
    ]
    return in_order(
        sub.cite(held, f"{arrives} to {name}."),
        sub.cite(held.tail(1), f"The last of them goes to {name} too."),
        *(sub.cite_grant(idler, hoard.end_ns) for idler in hoard.idlers[:2]),
        *replies,
    )


def idled(sub: Subscription, hoard: Hoard) -> str:
    """The end of a title."""
    got = sub.during(hoard.start_ns, hoard.end_ns)["member"].isin(hoard.idlers).any()
    return f"while {sub.names(hoard.idlers)} had room and {'ran out of work' if got else 'got none'}."
