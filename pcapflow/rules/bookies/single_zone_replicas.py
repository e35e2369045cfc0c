"""Every copy of a ledger's entries went to one zone.

## What was seen
By the networks given with `--zone NAME=CIDR`, all bookies that were sent an entry lie in the same zone.

## Why it matters
While that zone is down those entries cannot be read, and if it is lost, so are they.

## What else looks the same
A capture that misses the broker's connections to some bookies, such as one taken on a router. Take it on the broker.
Entries with only one copy in sight are not judged.

## How to confirm it
`pulsar-admin topics stats-internal --metadata TOPIC` lists each ledger's bookies, and
`pulsar-admin bookies racks-placement` the racks that the broker knows.

## What to change
Give each bookie its zone as its rack, with `pulsar-admin bookies set-bookie-rack`. Placement settles for one rack
unless `bookkeeperClientEnforceMinNumRacksPerWriteQuorum=true`. Ledgers that exist stay where they are.
"""

from ipaddress import ip_address

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import of_connection
from pcapflow.analysis.replicas import plain_calls
from pcapflow.model.finding import Confidence, Finding, NotChecked, Remedy, Severity
from pcapflow.model.text import printable
from pcapflow.model.words import count, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.case import Case, Results
from pcapflow.rules.parts import cite, first_row, scope, table

TIMELESS = True

_ENTRY = ["ledger", "entry"]


def check(t: Tables, case: Case) -> Results:
    gaps = blind.unreadable(t, "bookkeeper")
    yield from gaps
    if t.bookie_requests.empty and gaps:
        return
    if not case.options.zones:
        yield NotChecked("needs --zone NAME=CIDR for each zone", blind=False)
        return
    adds = plain_calls(t, "ADD_ENTRY", ["serial", "time_ns", "stream", "bookie", *_ENTRY])
    hosts = pd.Series(of_connection(t, adds, "server_host"), adds.index)
    zones = {host: _zone(case, host) for host in hosts.unique()}
    if outside := sorted(host for host, zone in zones.items() if zone is None):
        yield NotChecked(f"no --zone holds {listing(outside)}", blind=False)
    adds = adds.assign(zone=hosts.map(zones).astype("category")).drop_duplicates([*_ENTRY, "bookie"])
    by_entry = adds["zone"].cat.codes.groupby([adds[name] for name in _ENTRY])
    copies, lowest, highest = (by_entry.transform(how) for how in ("size", "min", "max"))
    if not (copies > 1).any():
        yield NotChecked("no entry is seen going to two bookies", blind=False)
        return
    # At the capture's edges and holes, an entry lacks some of the copies that its neighbours have.
    complete = copies >= np.maximum(copies.groupby(adds["ledger"]).transform("median"), 2)
    alone = adds[complete & (lowest == highest) & (lowest >= 0)]
    if len(alone):
        yield _finding(t, adds, alone, sure=adds["zone"].nunique() > 1 and not gaps)


def _zone(case: Case, host: str) -> str | None:
    """The narrowest network counts."""
    holding = [(network.prefixlen, name) for name, network in case.options.zones if ip_address(host) in network]
    return max(holding)[1] if holding else None


def _finding(t: Tables, adds: pd.DataFrame, alone: pd.DataFrame, sure: bool) -> Finding:
    first, ledgers, entries = first_row(alone), alone["ledger"].nunique(), len(alone.drop_duplicates(_ENTRY))
    copies = alone[(alone["ledger"] == first.ledger) & (alone["entry"] == first.entry)]
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.CERTAIN if sure else Confidence.POSSIBLE,
        title=f"In {ledgers:,} of {count(adds['ledger'].nunique(), 'ledger')}, entries have every copy in one zone.",
        subjects=tuple(sorted(set(alone["bookie"]))),
        metrics={"ledgers": ledgers, "entries": entries},
        scope=scope(t, first.time_ns, alone["time_ns"].max(), alone["stream"]),
        harm=f"At least {count(entries, 'entry', 'entries')} would not survive the loss of a single zone.",
        table=table(
            ("Ledger", "Zone", "Entries", "Bookies"),
            (
                (str(ledger), zone, own["entry"].nunique(), listing(sorted(set(own["bookie"]))))
                for (ledger, zone), own in alone.groupby(["ledger", "zone"], observed=True)
            ),
        ),
        evidence=tuple(
            cite(t, row, f"Entry {row.ledger}:{row.entry} goes to {row.bookie}, in zone {printable(str(row.zone))}.")
            for row in copies.itertuples()
        ),
        remedy=Remedy(
            now="Give each bookie its zone as its rack. Ledgers that exist stay where they are.\n"
            "  pulsar-admin bookies set-bookie-rack --bookie ADDRESS:PORT --rack ZONE",
            for_good="Forbid the fallback to one rack in broker.conf. With only one zone up, new ledgers then fail.\n"
            "  bookkeeperClientEnforceMinNumRacksPerWriteQuorum=true",
            test="Unload the topics so that they open new ledgers, capture again, and give the same --zone options.",
        ),
        doubt=""
        if sure
        else "Other copies may have gone where this capture does not see. One of whole packets, "
        "taken on the broker, would tell.",
    )
