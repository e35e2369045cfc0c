"""Messages without a key all go to one consumer of a Key_Shared subscription.

## What was seen
For a stretch of time, much of a Key_Shared subscription's traffic had no key, and one consumer got all of it while
others were connected. The broker did not say that it is 4.0 or later.

## Why it matters
Up to 3.3, a broker treats all keyless messages as one key. That consumer's speed limits the subscription, and more
consumers do not help.

## What else looks the same
From 4.0 keyless messages are spread over the consumers, which is not reported. A batch has no key when its first
message has none.

## How to confirm it
Look for a path in the producer that sends without a key, and compare `msgOutCounter` of the consumers in
`pulsar-admin topics stats`.

## What to change
Give every message a key. If order does not matter, use a Shared subscription, or brokers of 4.0 or later.
"""

import re

import numpy as np
import pandas as pd

from pcapflow.analysis.fates import fates
from pcapflow.analysis.groups import groups
from pcapflow.analysis.peers import by_session
from pcapflow.analysis.spans import best_run
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.words import count, listing, percent
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import parts
from pcapflow.rules.case import Case, Results
from pcapflow.rules.consumers._charts import shares_chart
from pcapflow.rules.consumers._sight import not_checked, sharing
from pcapflow.rules.consumers._subscription import Subscription, first_and_last_ns, in_order, known

# The first major version whose brokers spread keyless messages.
_SPREADS_FROM = 4
# Fewer entries than this are no load, and could reach one consumer by chance.
_LEAST_ENTRIES = 30
# Under this share of the messages, the keyless ones do not decide the balance.
_LEAST_SHARE = 0.25
# A partition's keyless entries change hands only when consumers come or go.
_STAY = 0.95


def check(t: Tables, case: Case) -> Results:
    yield from not_checked(t)
    g = groups(t)
    keyless = np.bincount(fates(t)["group"][t.deliveries["key_hash"].isna()], minlength=len(g))
    suspects = g[sharing(t, "Key_Shared") & g["subscription_type"].notna() & (keyless >= _LEAST_ENTRIES)]
    for group, server in suspects["server"].items():
        major = re.search(r"(\d+)\.\d", known(server) or "")
        if not (major and int(major[1]) >= _SPREADS_FROM) and (found := _judge(Subscription(t, group), bool(major))):
            yield found


def _judge(sub: Subscription, version_seen: bool) -> Finding | None:
    d = sub.t.deliveries.loc[sub.sent.index]
    sent = sub.sent.assign(keyless=d["key_hash"].isna(), origin=d["origin"])
    sent = sent[~d.duplicated(["ledger", "entry"]) & (sub.company(sent) > 1)]
    run = sent.iloc[best_run(((sent["keyless"] - _LEAST_SHARE) * sent["messages"]).to_numpy())]
    keyless = run[run["keyless"]]
    before = keyless["member"].groupby(by_session(sub.t, keyless, "lane")).shift().dropna()
    if len(keyless) < _LEAST_ENTRIES or not (before == keyless["member"][before.index]).mean() >= _STAY:
        return None
    return _finding(sub, run, keyless, version_seen)


def _finding(sub: Subscription, run: pd.DataFrame, keyless: pd.DataFrame, version_seen: bool) -> Finding:
    start_ns, end_ns = first_and_last_ns(run)
    present, ack_times = sub.present(start_ns, end_ns), sub.ack_times(start_ns, end_ns)
    per_member = keyless.groupby("member")["messages"].sum()
    owner, share = per_member.idxmax(), per_member.sum() / run["messages"].sum()
    producers, own = keyless["origin"].dropna().unique(), keyless[keyless["member"] == owner]
    name, broker = sub.names([owner]), f"This one says it is {sub.facts.server}." * version_seen
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.CERTAIN if version_seen else Confidence.LIKELY,
        title=f"{percent(share)} of a Key_Shared subscription's messages have no key, and the broker ties them to "
        f"{sub.names(per_member.index)}.",
        subjects=(*producers, *filter(None, [sub.topic])),
        metrics={"messages": per_member.sum(), "keyless_share": share},
        scope=sub.scope(start_ns, end_ns),
        harm=f"{count(per_member.sum(), 'message')} had no key. {name} "
        f"got {percent(present['messages'][owner] / present['messages'].sum())} of all messages; an even share is "
        f"{percent(1 / len(present))}.\n{sub.where}",
        table=parts.table(
            ("Consumer", "Host", "Messages", "Without a key", "Median to ack"),
            (
                (m.label, m.host, m.messages, per_member.get(m.Index, 0), ack_times.get(m.Index))
                for m in present.itertuples()
            ),
        ),
        why=f"Up to 3.3, a broker treats all keyless messages as one key. {broker}".strip(),
        evidence=in_order(
            sub.cite(own, f"The first entry without a key goes to {name}."),
            sub.cite(own.tail(1), f"So does the last of {len(own):,}."),
        ),
        remedy=Remedy(
            for_good=f"In producer {listing(producers)}, give every message a key. If order does not matter, use a "
            "Shared subscription, or upgrade the brokers to 4.0 or later, which spread keyless messages.",
            test="Capture again. `pcapflow consumers` should show similar counts of messages.",
        ),
        doubt="The broker's version was not captured. From 4.0, a hold on the other consumers would look the same."
        * (not version_seen),
        charts=(shares_chart(sub, present),),
    )
