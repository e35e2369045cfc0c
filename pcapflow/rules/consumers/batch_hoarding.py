"""A whole batch goes to one consumer, and its messages wait there while others have nothing to do.

## What was seen
On a Shared subscription, one consumer spent seconds or more on the messages of a batch or a few, while another had
permits and held nothing.

## Why it matters
A batch is one entry, and the broker never splits it. One permit is enough to be sent all of it, so a small receiver
queue does not spread the work.

## What else looks the same
A consumer that handles a batch's messages side by side and acknowledges them together. Where permits or batch-index
acks show it taking them one by one, that is ruled out.

## How to confirm it
`pcapflow consumers` shows far more messages than entries, and negative permits while the batch lasts.

## What to change
Turn batching off in the producer, or make batches small. It is on by default in Java, C++ and Go.
"""

from pcapflow.model.finding import Finding, Remedy
from pcapflow.model.words import count, duration, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.case import Case, Results
from pcapflow.rules.consumers._hoard_finding import hoard_finding, idled
from pcapflow.rules.consumers._hoards import IDLE_S, Hoard, hoards
from pcapflow.rules.consumers._settings import settings_of
from pcapflow.rules.consumers._sight import not_checked
from pcapflow.rules.consumers._subscription import Subscription


def check(t: Tables, case: Case) -> Results:
    yield from not_checked(t, IDLE_S)
    yield from (_finding(sub, found) for sub, found in hoards(t) if found[0].by_batch)


def _finding(sub: Subscription, found: list[Hoard]) -> Finding:
    worst, t = found[0], sub.t
    batches = worst.held[worst.held["messages"] > 1]
    origins = list(t.deliveries["origin"][batches.index].dropna().unique())
    words = settings_of(sub.producer_version(origins))
    packed = "one batch" if len(worst.held) == 1 else f"batches of up to {batches['messages'].max():,}"
    name = sub.names([worst.member])
    return hoard_finding(
        sub,
        found,
        title=f"{sub.who(worst.member)} got {count(worst.messages, 'message')} in {packed} and worked on them for "
        f"{duration(worst.seconds)}, {idled(sub, worst)}",
        why="A batch is one entry, and the broker never splits it. One permit is enough to be sent all of it, so a "
        "smaller receiver queue does not help.",
        remedy=Remedy(
            for_good=f"Set {words.no_batches} on producer {listing(origins) or 'of this topic'}. Batches that are "
            "already stored stay whole. Keep the consumers' receiver queues small too.",
            test="Publish a burst. `pcapflow consumers` should show as many entries as messages, on every consumer.",
        ),
        doubt="The wire does not show when work starts. "
        + (
            ""
            if worst.stepwise
            else "Nothing shows progress within a batch, so its messages may have run side by side. "
        )
        + f"The log of {name} would tell whether they waited.",
        also=origins,
    )
