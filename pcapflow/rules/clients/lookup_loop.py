"""A lookup's redirects go round in a circle.

## What was seen
A client looked a topic up, and was redirected many times in a row with no broker claiming the topic.

## Why it matters
A client gives up after 20 redirects, so the producer or consumer is not created.

## What else looks the same
A topic that nobody owns yet takes one or two redirects. A circle that ends by itself within seconds, as while a bundle
moves, is only noted. Redirects that a proxy follows show between the proxy and the brokers, and those over HTTP are
not read.

## How to confirm it
Run `pulsar-admin brokers leader-broker` and `pulsar-admin topics lookup TOPIC` against each broker in turn. They should
all agree.

## What to change
Give each broker an advertised address of its own, never that of a load balancer. If the brokers disagree on the leader
or the owner, check their sessions with the metadata store.
"""

import pandas as pd

from pcapflow.analysis.bouts import bouts
from pcapflow.analysis.lookups import lookups
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.text import printable
from pcapflow.model.words import clock, count, duration, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.case import Case, Results
from pcapflow.rules.clients._lookups import unseen_lookups
from pcapflow.rules.parts import cite, first_row, scope, table

# Clients stop at 20, of which one broker in a circle of three sees six. A healthy lookup takes two at most.
_MIN_REDIRECTS = 6
# A client follows a redirect at once.
_MAX_HOP_S = 1
# Ownership settles within this while a bundle moves.
_SETTLES_S = 10
_WHO = ["client_host", "topic"]


def check(t: Tables, case: Case) -> Results:
    yield from unseen_lookups(t)
    told = lookups(t).sort_values("serial", kind="stable")
    if told["redirect"].sum() < _MIN_REDIRECTS:
        return
    found_ns = told["time_ns"].astype("Int64").mask(told["redirect"])
    hops = told.assign(found_ns=found_ns).assign(found_ns=lambda rows: rows.groupby(_WHO)["found_ns"].bfill())
    hops = bouts(hops[hops["redirect"]], [*_WHO, "found_ns"], _MAX_HOP_S)
    # Many clients on one host may each be redirected once. In a circle one connection asks again after each answer.
    again = hops["asked_serial"] > hops.groupby(["bout", "stream"])["serial"].shift()
    hops = hops[(hops["times"] >= _MIN_REDIRECTS) & (again.groupby(hops["bout"]).transform("mean") >= 0.5)]
    if len(hops):
        yield _finding(t, hops)


def _finding(t: Tables, hops: pd.DataFrame) -> Finding:
    first, last = first_row(hops), first_row(hops.iloc[-1:])
    settled = ((hops["found_ns"] - hops["time_ns"]).fillna(2**62) <= _SETTLES_S * 1e9).all()
    steps, topics = hops.groupby(["server", "target"]).size(), hops["topic"].unique()
    closed = set(hops["target"]) <= set(hops["server"])
    fate = "Each then found its broker." if settled else "Those lookups found no broker."
    return Finding(
        severity=Severity.INFO if settled else Severity.CRITICAL if hops["found_ns"].isna().any() else Severity.WARNING,
        confidence=Confidence.CERTAIN if closed else Confidence.LIKELY,
        title=f"Lookups of {printable(listing(topics, 2))} were redirected in a circle, up to "
        f"{hops['times'].max():,} times in a row.",
        subjects=tuple(sorted({*hops["server"], *hops["target"]})),
        metrics={"redirects": len(hops)},
        scope=scope(t, first.time_ns, last.time_ns, hops["stream"], topics),
        harm=f"From {clock(first.time_ns)} UTC, {listing(hops['client_host'].unique())} followed "
        f"{count(len(hops), 'redirect')} in {duration((last.time_ns - first.time_ns) / 1e9)}. {fate}",
        table=table(("Asked", "Redirects to", "Times"), steps.reset_index().itertuples(index=False)),
        evidence=tuple(cite(t, row, f"{row.server} redirects to {printable(row.target)}.") for row in (first, last)),
        remedy=Remedy(
            now="Ask each of these brokers who leads. If one disagrees, check its metadata session, and restart it.\n"
            "  pulsar-admin brokers leader-broker",
            for_good="Give each broker an advertisedAddress of its own, never that of a load balancer.",
            test="A lookup should end after two redirects at most, whichever broker is asked first.",
        ),
        doubt=""
        if closed
        else "Part of the circle is not in this capture, or goes by name. The client's log has it all.",
    )
