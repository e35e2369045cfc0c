"""Messages wait in one consumer's receiver queue while others have nothing to do.

## What was seen
On a Shared subscription, one consumer held several messages, summed over partitions, and acknowledged them one after
another. For seconds or more of that time, another consumer had permits and held nothing.

## Why it matters
The broker knows only permits, not how busy a consumer is, and never takes a message back. The waiting messages are
late, and adding consumers does not help them.

## What else looks the same
Tasks of rising length that run side by side: the wire does not show when work starts. A slower consumer that takes
fewer messages is normal, and is not reported.

## How to confirm it
Compare the delivery times with the times at which the consumer's log says that it began each message. In
`pulsar-admin topics stats`, it has `unackedMessages` while the others have none.

## What to change
Lower the receiver queue size. It counts per partition, so for very slow tasks use a topic without partitions and a
queue size of 0, with batching off at the producer.
"""

from pcapflow.model.finding import Finding, Remedy
from pcapflow.model.words import count, duration
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.case import Case, Results
from pcapflow.rules.consumers._hoard_finding import hoard_finding, idled
from pcapflow.rules.consumers._hoards import IDLE_S, Hoard, hoards
from pcapflow.rules.consumers._settings import JAVA, settings_of
from pcapflow.rules.consumers._sight import not_checked
from pcapflow.rules.consumers._subscription import Subscription, known
from pcapflow.rules.links import a_subscription, whenever

EXPLAINED_BY = whenever(a_subscription, "stuck-consumer")


def check(t: Tables, case: Case) -> Results:
    yield from not_checked(t, IDLE_S)
    yield from (_finding(sub, found) for sub, found in hoards(t) if not found[0].by_batch)


def _finding(sub: Subscription, found: list[Hoard]) -> Finding:
    worst = found[0]
    name = sub.names([worst.member])
    return hoard_finding(
        sub,
        found,
        title=f"{sub.who(worst.member)} queued up to {count(worst.peak, 'message')} and worked on them for "
        f"{duration(worst.seconds)}, {idled(sub, worst)}",
        why=_why(sub, worst),
        remedy=_remedy(sub, worst),
        doubt="The wire does not show when work starts. Tasks of rising length, run side by side, would look the "
        f"same. The log of {name} would tell.",
        also=[],
    )


def _why(sub: Subscription, hoard: Hoard) -> str:
    own = sub.member(hoard.member)
    reasons = []
    if (sub.members["start_ns"][hoard.idlers] > hoard.start_ns).all() and sub.facts.named:
        reasons.append(f"{own.label} was sent these messages before the others subscribed.")
    if own.partitions > 1:
        reasons.append("The queue size counts per partition, and each partition picks a consumer on its own.")
    reasons.append("The broker sends to whoever has permits, however busy, and never takes a message back.")
    if hoard.held["messages"].max() == 1:
        reasons.append("Batching played no part.")
    return " ".join(reasons)


def _remedy(sub: Subscription, hoard: Hoard) -> Remedy:
    own = sub.member(hoard.member)
    words, queue = settings_of(own.version), known(own.queue)
    steps = []
    if queue == 1:
        steps.append("The queue size is already 1.")
    else:
        steps.append(f"Set {words.queue.format(1)} on these consumers{f' (now {queue:,})' if queue else ''}.")
    steps.append(words.extra_buffer)
    if own.partitions > 1:
        steps.append("Java refuses 0 on a partitioned topic." if words is JAVA else "")
        steps.append(f"To hold no message back, use a topic without partitions and {words.no_queue}.")
    elif queue == 1:
        steps.append(f"To hold no message back, use {words.no_queue}.")
    if own.partitions > 1 or queue == 1:
        steps.append(
            "Turn batching off at the producer first" + (": a batch closes such a consumer." if words is JAVA else ".")
        )
    unfinished = hoard.end_ns == sub.t.end_ns
    return Remedy(
        now=f"Restart {own.label}: the broker then deals out what it holds again." if unfinished else "",
        for_good=" ".join(filter(None, steps)),
        test="Publish as many slow messages as there are consumers. Each should get one.",
    )
