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

from pcapflow.analysis.bouts import with_bouts
from pcapflow.analysis.lookups import lookups
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.text import printable
from pcapflow.model.words import clock, count, duration, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.case import Case, Results
from pcapflow.rules.clients._unseen import unseen_lookups
from pcapflow.rules.parts import cite, first_row, last_row, scope, table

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
    if len(hops := _circles(told)):
        yield _finding(t, hops)


def _circles(told: pd.DataFrame) -> pd.DataFrame:
    """The redirects that came many in a row, with when that client next `found_ns` its broker."""
    told = told.assign(found_ns=told["time_ns"].astype("Int64").mask(told["redirect"]))
    told["found_ns"] = told.groupby(_WHO)["found_ns"].bfill()
    hops = with_bouts(told[told["redirect"]], [*_WHO, "found_ns"], _MAX_HOP_S)
    # Many clients on one host may each be redirected once. In a circle one connection asks again after each answer.
    again = hops["asked_serial"] > hops.groupby(["bout", "stream"])["serial"].shift()
    return hops[(hops["times"] >= _MIN_REDIRECTS) & (again.groupby(hops["bout"]).transform("mean") >= 0.5)]


def _finding(t: Tables, hops: pd.DataFrame) -> Finding:
    first, last = first_row(hops), last_row(hops)
    steps, topics = hops.groupby(["server", "target"]).size(), hops["topic"].unique()
    closed = set(hops["target"]) <= set(hops["server"])
    search_s = (hops["found_ns"] - hops["time_ns"]) / 1e9
    if search_s.isna().any():
        severity, fate = Severity.CRITICAL, "Those lookups found no broker."
    elif search_s.max() > _SETTLES_S:
        severity, fate = Severity.WARNING, f"It took up to {duration(search_s.max())} to find the broker."
    else:
        severity, fate = Severity.INFO, "Each then found its broker."
    return Finding(
        severity=severity,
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
