"""The result that the two rules about hoarding share."""

import math
from dataclasses import dataclass
from typing import Any

from pcapflow.analysis.fates import Fate
from pcapflow.analysis.slices import Slice, among, whole
from pcapflow.analysis.spans import level
from pcapflow.analysis.weights import holding, messages_each
from pcapflow.model.finding import Confidence, Evidence, Severity
from pcapflow.model.merging import InAnyCase
from pcapflow.model.metrics import Largest, Total, longest
from pcapflow.model.words import duration, joined, seconds
from pcapflow.rules.consumers._charts import held_chart, permits_charts, shares_chart
from pcapflow.rules.consumers._hoards import Hoard
from pcapflow.rules.consumers._result import Consumers, SubscriptionResult
from pcapflow.rules.consumers._subscription import Subscription, in_order, known, setting
from pcapflow.rules.rows import Rows

# One burst that waits for a few seconds costs less than a smaller queue would. Longer, or again and again, is a fault.
_FELT_S = 8


@dataclass(frozen=True, kw_only=True, eq=False)
class Hoarding(SubscriptionResult):
    messages: Total
    held: Total  # at once
    unfinished_messages: Total
    idle_s: Largest
    longest_held_s: Largest
    work_s: Largest
    times: Largest
    largest_batch: Largest
    hoarders: Consumers
    idlers: Consumers
    idlers_got_some: InAnyCase

    @property
    def beside_the_idlers(self) -> str:
        """The end of a title."""
        return f"while {self.idlers} had room and {'ran out of work' if self.idlers_got_some else 'got none'}."

    def cost(self) -> str:
        work, messages = self.work_s.roughly, self.messages
        if self.unfinished_messages:
            outcome = f"After {work}, {self.unfinished_messages} of {messages.of('message')} were still unacknowledged."
        elif self.held.value == messages.value:
            hands = min(len({idler.worker for idler in self.idlers}) + 1, messages.value)
            spread_s = self.work_s.value * math.ceil(messages.value / hands) / messages.value
            outcome = (
                f"The work took {work}. Spread over {hands} consumers as fast, it would have taken about "
                f"{duration(spread_s)}."
            )
        else:
            outcome = f"{messages.of('message')} took up to {self.longest_held_s} from delivery to acknowledgement."
        return joined(
            f"From {self.onset}, messages waited beside an idle consumer for {self.idle_s.roughly}.",
            outcome,
            f"It happened {self.times.of('time')}." if self.times.value > 1 else "",
        )

    @property
    def doubt_of_a_late_start(self) -> str:
        if self.place.inferred:
            return "With SUBSCRIBE missed, the others may also be paused, or have a lower priority."
        return ""


def hoarding(sub: Subscription, found: list[Hoard], *also_at_fault: str) -> dict[str, Any]:
    """The fields of `Hoarding`."""
    worst, held = found[0], found[0].held
    hoarders = list(dict.fromkeys(hoard.member for hoard in found))
    present, ack_times = sub.present(worst.start_ns, worst.end_ns), sub.ack_times(worst.start_ns, worst.end_ns)
    present = present.sorted_by(present.rows != worst.member)
    rows = (
        (
            *sub.row_heading(m.Index),
            setting(m.queue),
            known(m.permits),
            m.messages,
            ack_times.get(m.Index),
            longest(m.idle_s),
        )
        for m in present
    )
    header = ("Consumer", "Host", "Queue size", "Permits in all", "Messages", "Median to ack", "Idle")
    drawn, meanwhile = [*hoarders, *worst.idlers], sub.during(worst.start_ns, worst.end_ns)
    return {
        "severity": Severity.WARNING if sum(hoard.idle_s for hoard in found) >= _FELT_S else Severity.INFO,
        "confidence": Confidence.LIKELY if worst.stepwise and not sub.place.inferred else Confidence.POSSIBLE,
        "subjects": sub.subjects(hoarders, *also_at_fault),
        "scope": sub.scope(min(hoard.start_ns for hoard in found), max(hoard.end_ns for hoard in found)),
        "evidence": _evidence(sub, worst),
        "rows": Rows.of(header, rows, key_columns=2),
        "charts": (held_chart(sub, drawn), *permits_charts(sub, drawn), shares_chart(sub, present)),
        "place": sub.place,
        "messages": sub.messages(held),
        "held": sub.messages(_at_the_peak(held)),
        "unfinished_messages": sub.messages(held[(held["fate"] != Fate.ACKED) & (held["done_ns"] == worst.end_ns)]),
        "idle_s": longest(worst.idle_s),
        "longest_held_s": longest(max((own.held["done_ns"] - own.held["time_ns"]).max() for own in found) / 1e9),
        "work_s": longest(worst.seconds),
        "times": Largest(len(found)),
        "largest_batch": Largest(math.ceil(messages_each(held).max())),
        "hoarders": sub.consumers(hoarders),
        "idlers": sub.consumers(worst.idlers),
        "idlers_got_some": InAnyCase(bool(among(meanwhile["member"], worst.idlers).any())),
    }


def _at_the_peak(held: Slice) -> Slice:
    starts, ends, at_once = holding(held, "done_ns")
    times, sums = level(starts, ends, at_once)
    peak_ns = int(times[sums.argmax()])
    return held.assign(messages=at_once)[(starts <= peak_ns) & (ends > peak_ns)]


def _evidence(sub: Subscription, hoard: Hoard) -> tuple[Evidence, ...]:
    name, held = sub.names([hoard.member]), hoard.held
    size = int(messages_each(held)[0])
    arrives = (
        f"A batch of {size:,} goes" if size > 1 else f"The first of {hoard.messages:,} messages that it holds goes"
    )
    acked = held[held["fate"] == Fate.ACKED]
    acked = acked.sorted_by(acked["settled_ns"])
    replies = [
        sub.cite(
            whole(sub.t, "acks")[[row.ack]],
            f"{name} acknowledges {which} {seconds((row.settled_ns - row.time_ns) / 1e9)} after delivery.",
        )
        for which, rows in (("the batch" if size > 1 else "one", acked[:1]), ("another", acked[1:][-1:]))
        for row in rows
    ]
    return in_order(
        sub.cite(held, f"{arrives} to {name}."),
        sub.cite(held[-1:], f"The last of them goes to {name} too."),
        *(sub.cite_grant(idler, hoard.end_ns) for idler in hoard.idlers[:2]),
        *replies,
    )
