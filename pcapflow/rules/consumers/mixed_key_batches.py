"""Batches hold several keys, and a Key_Shared subscription routes each whole by one of them.

## What was seen
Batches that were sent to a Key_Shared subscription of several consumers held messages of different keys. The first
2,000 batches of a capture are opened, and a sample of the rest. Encrypted batches cannot be opened.

## Why it matters
The broker routes a batch by the key of its first message, and the other messages follow. So one key reaches several
consumers, which may process it at once or out of order, and the load follows the first keys alone.

## What else looks the same
Mixed batches do no harm on other types of subscription. Where SUBSCRIBE was missed, the type is inferred from first
keys staying with one consumer.

## How to confirm it
Log each message's key at the consumers: the same key shows up at several.

## What to change
Turn on key-based batching at the producer, or turn batching off.
"""

import pandas as pd

from pcapflow.analysis.fates import fates
from pcapflow.analysis.groups import groups
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.text import key_label
from pcapflow.model.words import count, listing, percent
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import parts
from pcapflow.rules.case import Case, Results
from pcapflow.rules.consumers._charts import shares_chart
from pcapflow.rules.consumers._settings import settings_of
from pcapflow.rules.consumers._sight import not_checked, sharing
from pcapflow.rules.consumers._subscription import Subscription, first_and_last_ns, in_order

# With SUBSCRIBE missed, fewer batches than this do not show how the broker routes them.
_LEAST_TO_INFER = 20


def check(t: Tables, case: Case) -> Results:
    yield from not_checked(t)
    inside = t.batch_keys.dropna(subset="key_hash")
    inside = inside.assign(group=fates(t)["group"].to_numpy()[inside["delivery"]])
    inside = inside[(sharing(t, "Key_Shared") & ~groups(t)["bucketed"]).to_numpy()[inside["group"]]]
    suspects = inside["group"][inside["delivery"].duplicated()]
    for group, own in inside[inside["group"].isin(suspects)].groupby("group"):
        if found := _judge(Subscription(t, group), own):
            yield found


def _judge(sub: Subscription, inside: pd.DataFrame) -> Finding | None:
    inside = inside.assign(member=sub.sent["member"][inside["delivery"]].to_numpy())
    keys = inside.groupby("delivery").size()
    mixed = sub.sent.loc[keys.index[keys > 1]]
    mixed = mixed[sub.company(mixed) > 1]
    if len(mixed) < (1 if pd.notna(sub.facts.subscription_type) else _LEAST_TO_INFER):
        return None
    start_ns, end_ns = first_and_last_ns(mixed)
    inside = inside[inside["delivery"].isin(sub.during(start_ns, end_ns).index)]
    return _finding(sub, mixed.assign(keys=keys), inside, start_ns, end_ns)


def _finding(sub: Subscription, mixed: pd.DataFrame, inside: pd.DataFrame, start_ns: int, end_ns: int) -> Finding:
    d, present = sub.t.deliveries, sub.present(start_ns, end_ns)
    routed_by = d["key_hash"].array.take(inside["delivery"].to_numpy())
    strays = inside["messages"][(inside["key_hash"] != routed_by).fillna(True)].sum()
    spread = inside.groupby("key_hash")["member"].nunique()
    split, opened = spread.index[spread > 1], inside["delivery"].nunique()
    producers = d["origin"][mixed.index].dropna().unique()
    first_keys = d["key_hash"][inside["delivery"].unique()].groupby(sub.sent["member"]).nunique()
    keys_inside, taken = inside.groupby("member")["key_hash"].nunique(), present["messages"] / present["messages"].sum()
    harm = (
        f"{len(mixed):,} of the {count(opened, 'batch', 'batches')} "
        f"examined held several keys, and {count(strays, 'message')} were routed by a key that is not theirs. "
        + f"{len(split):,} of {count(len(spread), 'key')} reached more than one consumer, so their order is not kept. "
        * bool(len(split))
        + f"{sub.names(present.index[:1])} got {percent(taken.iloc[0])} of the messages; an even share is "
        f"{percent(1 / len(present))}."
    )
    example = inside[inside["key_hash"].isin(split[:1])].drop_duplicates("member").head(2)
    words = settings_of(sub.producer_version(producers))
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.CERTAIN if sub.topic else Confidence.LIKELY,
        title=f"Producer {listing(producers, most=3)} puts up to {mixed['keys'].max()} keys in one batch, and "
        "Key_Shared routes each batch by its first key alone.",
        subjects=(*producers, *filter(None, [sub.topic])),
        metrics={"batches": len(mixed), "sampled_batches": opened, "messages": strays, "split_keys": len(split)},
        scope=sub.scope(start_ns, end_ns),
        harm=f"{harm}\n{sub.where}",
        table=parts.table(
            ("Consumer", "Host", "Messages", "Share", "First keys", "Keys inside"),
            (
                (m.label, m.host, m.messages, percent(taken[i]), first_keys.get(i, 0), keys_inside.get(i, 0))
                for i, m in zip(present.index, present.itertuples(), strict=True)
            ),
        ),
        why="The broker does not open batches. The key of the first message picks the consumer, and the rest follow.",
        evidence=in_order(
            *(
                sub.cite(
                    sub.sent.loc[[row.delivery]],
                    f"A batch takes {key_label(row.key_hash)} to {sub.names([row.member])}.",
                )
                for row in example.itertuples()
            ),
            sub.cite(mixed, f"The first mixed batch holds {mixed['keys'].iloc[0]} keys."),
            sub.cite(mixed.tail(1), f"The last mixed batch holds {mixed['keys'].iloc[-1]} keys."),
        ),
        remedy=Remedy(
            for_good=f"In the producer, set {words.key_batches}, or else {words.no_batches}. Batches that are already "
            "stored stay mixed.",
            test="Capture again once the backlog is consumed. This finding should be gone.",
        ),
        doubt="The capture missed SUBSCRIBE: the type is inferred from first keys staying with one consumer. "
        "`pulsar-admin topics stats` would tell." * (sub.topic is None),
        charts=(shares_chart(sub, present),),
    )
