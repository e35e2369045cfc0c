"""A lookup names an address that the client never reaches.

## What was seen
A broker told a client where a topic is served. The client's attempts to connect there all failed, or it kept asking
again and never created its producer or consumer.

## Why it matters
The service URL works, so the cluster looks reachable, yet the client can neither publish nor consume. It reports only
a timeout.

## What else looks the same
A broker that died before the capture and still owns the topic. A capture on a broker does not show where clients dial,
and a host name cannot be matched to an address. Behind a Pulsar proxy the client never dials the address, so a private
one is no fault. Lookups over HTTP are not read.

## How to confirm it
On the client's host, run `pulsar-admin topics lookup TOPIC`, and try the address that it prints with `nc -vz`.

## What to change
Set `advertisedAddress` to an address that clients can reach. If clients in different networks need different ones, use
`advertisedListeners` and give each client its listener's name, or put a Pulsar proxy in front.
"""

import re

import pandas as pd

from pcapflow.analysis.lookups import lookups
from pcapflow.analysis.paths import paths
from pcapflow.analysis.quality import sight
from pcapflow.analysis.requests import requests
from pcapflow.model.finding import Confidence, Finding, NotChecked, Remedy, Severity
from pcapflow.model.text import printable
from pcapflow.model.words import clock, duration, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.case import Case, Results
from pcapflow.rules.clients._unseen import unseen_lookups
from pcapflow.rules.links import a_server, whenever
from pcapflow.rules.parts import cite, first_row, last_row, scope

EXPLAINS = whenever(a_server, "peer-unreachable")
TIMELESS = True

# A SYN has been repeated by then, and an unload is over.
_MIN_TRYING_S = 3
# With no dial in sight, only asking again and again shows that the answer is of no use.
_MIN_ASKED = 3
_LOCAL = re.compile(r"(localhost|127(\.\d+){3}|0\.0\.0\.0|\[::1?\]):")
_NUMERIC = re.compile(r"([\d.]+|\[.*\]):\d+$")


def check(t: Tables, case: Case) -> Results:
    yield from unseen_lookups(t)
    c = paths(t).assign(**t.connections[["stream", "serial", "time_ns", "last_ns", "established", "closed_by"]])
    reached = c["established"] | (c["closed_by"].isna() & (t.connections["server_packets"] > 0))
    failed = c[~reached.groupby(c["path"]).transform("any") & ~sight(t)["one_way"]]
    unexplained = []
    for target, told in _in_vain(t, c[reached]).groupby("target"):
        target = str(target)
        dials = _dials(failed, told, target)
        insists = _keeps_asking(told)
        if len(dials) and _NUMERIC.match(target):
            if dials["last_ns"].max() - dials["time_ns"].min() >= _MIN_TRYING_S * 1e9:
                dialled = told["client_host"].isin(dials["client_host"]) | bool(_LOCAL.match(target))
                yield _finding(t, told[dialled], dials, Confidence.CERTAIN)
        elif insists and (len(dials) or _LOCAL.match(target)):
            yield _finding(t, told, dials, Confidence.LIKELY)
        elif insists and not _NUMERIC.match(target) and c["client_host"].nunique() == 1:
            # The capture seems to be the client's own, and it dials nowhere: the name does not resolve.
            yield _finding(t, told, dials, Confidence.POSSIBLE)
        elif insists:
            unexplained.append(printable(target))
    if unexplained:
        reason = f"clients keep being sent to {listing(unexplained)}, and this capture does not show them dial it"
        yield NotChecked(reason, "Capture on the client's host, on all interfaces and with no filter on addresses.")


def _in_vain(t: Tables, reached: pd.DataFrame) -> pd.DataFrame:
    """Answers that name a broker to which the client has no connection, for topics that it never went on to ask for."""
    told, asked = lookups(t), requests(t)
    known = (told["client_host"] + ">" + told["target"]).isin(reached["client_host"] + ">" + reached["server"])
    told = told[told["direct"] & ~known]
    if told.empty:
        return told
    uses = asked[asked["command"].isin(("PRODUCER", "SUBSCRIBE"))].join(paths(t)["client_host"], on="stream")
    last_use = uses.astype({"topic": "str"}).groupby(["client_host", "topic"])["serial"].max().rename("used")
    return told[~(told.join(last_use, on=["client_host", "topic"])["used"] > told["serial"])]


def _keeps_asking(told: pd.DataFrame) -> bool:
    asked = told.groupby(["stream", "topic"])["time_ns"].agg(["size", "min", "max"])
    return bool(((asked["size"] >= _MIN_ASKED) & (asked["max"] - asked["min"] >= _MIN_TRYING_S * 1e9)).any())


def _dials(failed: pd.DataFrame, told: pd.DataFrame, target: str) -> pd.DataFrame:
    """The failed connections that may be attempts to reach the target. Of a host name, only the port can be matched."""
    failed = failed[failed["time_ns"] >= told["time_ns"].min()]
    same_port = failed["server"].str.endswith(":" + target.rpartition(":")[2])
    if _LOCAL.match(target):
        return failed[same_port & failed["server"].str.match(_LOCAL.pattern)]
    there = failed["server"] == target if _NUMERIC.match(target) else same_port
    return failed[there & failed["client_host"].isin(told["client_host"])]


def _finding(t: Tables, told: pd.DataFrame, dials: pd.DataFrame, confidence: Confidence) -> Finding:
    first, hosts = first_row(told), sorted(told["client_host"].unique())
    target, end_ns = printable(first.target), max([told["time_ns"].max(), *dials["last_ns"]])
    evidence = [cite(t, first, f"{first.server} says that {printable(first.topic)} is at {target}.")]
    if len(dials):
        dial = first_row(dials)
        fate = "is refused" if dial.closed_by == "RST" else "gets no answer"
        evidence.append(cite(t, dial, f"The client dials {dial.server}, and {fate}.", follow=True))
        tried = f"All {len(dials):,} attempts to connect failed." if len(dials) > 1 else "Its one attempt failed."
        doubt = "A host name cannot be matched to an address, so the failed attempts may be for another broker."
    else:
        evidence.append(cite(t, last_row(told), "It has asked again, and gets the same answer."))
        tried = "No producer or consumer followed."
        doubt = (
            "The capture shows no attempt to connect: the name may not resolve, or the attempts were not captured. "
            f"Try {target} from {hosts[0]}."
        )
    return Finding(
        severity=Severity.CRITICAL,
        confidence=confidence,
        title=f"Lookups send {listing(hosts, 2)} to {target}, which is never reached.",
        subjects=tuple(dict.fromkeys((first.target, *dials["server"]))),
        metrics={"lookups": len(told), "attempts": len(dials)},
        scope=scope(t, first.time_ns, end_ns, dials["stream"] if len(dials) else told["stream"], told["topic"]),
        harm=f"From {clock(first.time_ns)} UTC, for at least {duration((end_ns - first.time_ns) / 1e9)}, "
        f"{printable(listing(told['topic'].unique(), 2))} could not be used. {tried}",
        why="A client uses the service URL only to ask. It then connects to the address that the owner advertises.",
        evidence=tuple(evidence),
        remedy=Remedy(
            now=f"{target} means the client's own host. Correct advertisedAddress, and restart the broker."
            if _LOCAL.match(first.target) and not _LOCAL.match(first.server)
            else f"Check that the broker that advertises {target} is up, and that the clients can route to it.",
            for_good="Set advertisedAddress in broker.conf to an address that clients can reach. From another "
            "network, use advertisedListeners with a listener name in the client, or a Pulsar proxy.",
            test="From the client's host, connect to the address that `pulsar-admin topics lookup TOPIC` prints.",
        ),
        doubt="" if confidence is Confidence.CERTAIN else doubt,
    )
