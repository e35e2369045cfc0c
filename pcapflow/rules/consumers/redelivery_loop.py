"""One message comes back again and again, with no end.

## What was seen
An entry was delivered to one subscription ten times or more, and never acknowledged. The broker's own count is used
where it is higher, so a loop that began before the capture shows too. A long loop that ended is only noted.

## Why it matters
Neither broker nor client gives up unless a dead-letter policy says so. The message uses up work each time, and the
backlog cannot be trimmed past it. A batch comes back whole unless batch-index acknowledgement is on.

## What else looks the same
A dead-letter policy with a high limit that is not reached yet. If other messages were acknowledged after as many
attempts, nothing is reported. The wire does not tell a negative acknowledgement from an ack timeout.

## How to confirm it
Read the message with `pulsar-admin topics get-message-by-id`, and look for its id in the consumer's log.
`msgRateRedeliver` in `pulsar-admin topics stats` stays above 0.

## What to change
Fix the handler, or acknowledge the message. Then set a dead-letter policy. On Exclusive and Failover the broker does
not count redeliveries, so the application must count failures itself.
"""

import pandas as pd

from pcapflow.analysis.fates import Fate
from pcapflow.analysis.repeats import repeats
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.words import clock, count, duration, seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import parts
from pcapflow.rules.case import Case, Results
from pcapflow.rules.consumers._charts import tally_chart
from pcapflow.rules.consumers._sight import not_checked, owing
from pcapflow.rules.consumers._subscription import Subscription, entry_id, in_order
from pcapflow.rules.links import a_subscription, during, whenever

EXPLAINED_BY = whenever(a_subscription, "ack-timeout") | during(a_subscription, "consumer-churn")

# More than the few attempts that most dead-letter policies allow...
_MANY = 10
# ...and more than the clients' default limit of 16 retries.
_BEYOND_POLICY = 18


def check(t: Tables, case: Case) -> Results:
    yield from not_checked(t)
    again = repeats(t)
    if not (again["attempt"] >= _MANY).any():
        return
    again = again[owing(t)[again["group"]]]
    # Deliveries that are each acknowledged are a replay, as after a seek.
    failures = again["fate"].isin((Fate.RETURNED, Fate.ABANDONED)).groupby(again["key"]).transform("sum")
    again = again.assign(attempt=again["attempt"].clip(upper=again["redelivery_count"].clip(lower=failures) + 1))
    last = (
        again[failures > 0].drop_duplicates("key", keep="last").sort_values("attempt", ascending=False, kind="stable")
    )
    ended = last["ack"] >= 0
    limit = last["attempt"].where(ended, 0).groupby(last["group"]).transform("max")
    loops = last[
        (last["attempt"] >= _BEYOND_POLICY) | (~ended & (last["attempt"] >= _MANY) & (last["attempt"] > limit))
    ]
    for group, own in loops.groupby("group"):
        endless = own[own["ack"] < 0]
        own = endless if len(endless) else own
        yield _finding(Subscription(t, group), own, again[again["key"].isin(own["key"])])


def _finding(sub: Subscription, loops: pd.DataFrame, sent: pd.DataFrame) -> Finding:
    t, worst = sub.t, parts.first_row(loops)
    own, name, ended = sent[sent["key"] == worst.key], entry_id(t, worst.Index), worst.ack >= 0
    asked, takers = own[own["request"] >= 0], sorted(own["member"].unique())
    start_ns, end_ns = sent["time_ns"].min(), sent["settled_ns"].max()
    harm = (
        f"From {clock(start_ns)} UTC, {count(loops['messages'].sum(), 'message')} took "
        f"{count(sent['messages'].sum(), 'delivery', 'deliveries')} in "
        f"{duration((end_ns - start_ns) / 1e9)}."
    )
    if len(own) > 1:
        harm += f" {name} came back every {seconds(own['time_ns'].diff().median() / 1e9)}."
    if len(own) < worst.attempt:
        harm += f" The capture holds {len(own):,} of its deliveries; the broker counted the rest."
    counted = worst.redelivery_count > 0
    return Finding(
        severity=Severity.INFO if ended else Severity.WARNING,
        confidence=Confidence.LIKELY if worst.attempt >= _BEYOND_POLICY else Confidence.POSSIBLE,
        title=f"{'Message' if worst.messages == 1 else 'Batch'} {name} was delivered {worst.attempt:,} times to "
        f"{sub.names(takers)}, {'before it was' if ended else 'and never'} acknowledged"
        + (f"; {len(loops) - 1:,} more went the same way." if len(loops) > 1 else "."),
        subjects=(*sub.labels(takers), *filter(None, [sub.topic])),
        metrics={"deliveries": worst.attempt, "entries": len(loops)},
        scope=sub.scope(start_ns, end_ns),
        harm=f"{harm}{'' if ended else ' The backlog cannot be trimmed past it.'}\n{sub.where}",
        why="The consumer hands it back, by a negative acknowledgement or an ack timeout. The broker never gives up."
        if len(asked)
        else "Its consumer leaves without acknowledging it, so the broker sends it to the next one.",
        evidence=in_order(
            sub.cite(own, f"{name} is delivered: attempt {own['attempt'].iloc[0]:,}."),
            sub.cite(t.acks.iloc[asked["request"].head(1)], "The consumer asks for redelivery."),
            sub.cite(own.tail(1), f"Attempt {worst.attempt:,}."),
            sub.cite(t.acks.iloc[[worst.ack] * ended], "It is acknowledged."),
        ),
        remedy=Remedy(
            now=f"Find out why the handler fails on it. This shows the message:\n  pulsar-admin topics "
            f"get-message-by-id --ledgerId {worst.ledger} --entryId {worst.entry} TOPIC",
            for_good="Give the consumers a dead-letter policy with a limit on redeliveries, and a back-off."
            if counted
            else "Count failures in the application, and acknowledge the message after setting it aside. The broker's "
            "redelivery count stays 0 here, so a dead-letter policy would never act.",
            test="Publish a message that fails: it should be set aside, and msgRateRedeliver should return to 0.",
        ),
        doubt="A dead-letter policy with a higher limit would end it later." * (counted and not ended),
        charts=(tally_chart(t, f"Deliveries of {name}", "Deliveries in the capture", {name: own["time_ns"]}),),
    )
