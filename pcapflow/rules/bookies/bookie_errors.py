"""A bookie is read-only, overloaded or failing, or a ledger's recovery cannot get enough answers.

## What was seen
A bookie answered adds or reads with EREADONLY, ETOOMANYREQUESTS, EIO or another error of its own. Or a ledger was
fenced, some bookies were down or gave no usable answer, and the recovery went no further or started over.

## Why it matters
Each refused add forces an ensemble change, and with no spare bookie the topic cannot be written. Recovery needs
Qw - Qa + 1 answers from each write set; until it has them, the topic does not load.

## What else looks the same
A bookie turns read-only for a moment while it shuts down, which is not reported. One may have been made read-only on
purpose. ENOENTRY, ENOLEDGER and EFENCED are ordinary answers during recovery.

## How to confirm it
`bookkeeper shell listbookies -ro` lists read-only bookies. The bookie's log gives the reason for each error.

## What to change
Free or add disk space, replace the failing disk, or add bookies. For a recovery, bring the missing bookies back.
"""

import pandas as pd

from pcapflow.analysis.replicas import failures
from pcapflow.analysis.requests import bookie_calls
from pcapflow.model.bookkeeper_tables import READS
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.words import clock, count, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.bookies._blocked_recovery import blocked_recovery
from pcapflow.rules.bookies._clients import turned_away
from pcapflow.rules.bookies._moves import TIMEOUT_S
from pcapflow.rules.case import Case, Results
from pcapflow.rules.harm import harm_on
from pcapflow.rules.links import OUTAGES, a_server, during
from pcapflow.rules.parts import cite, cite_packet, connection_names, first_row, scope

EXPLAINED_BY = during(a_server, *OUTAGES)

# For each status: what it says of the bookie, and what to do.
_ERRORS = {
    "EIO": ("has storage errors", "Read its log and `dmesg`. If a disk is failing, decommission the bookie."),
    "EREADONLY": (
        "is read-only",
        "Unless that was intended, check its disks with `df`: a bookie turns read-only above diskUsageThreshold. "
        "Add space, or shorten retention and clear backlogs.",
    ),
    "ETOOMANYREQUESTS": ("is overloaded", "Its queue or write cache is full. Check its disks, or add bookies."),
    "EUA": ("denies access", "Compare the authentication settings and the ledger password of broker and bookie."),
    "EBADVERSION": ("refuses the protocol version", "Compare the BookKeeper versions of broker and bookie."),
    "EBADREQ": ("cannot handle requests", "Look for exceptions in its log."),
    "EUNKNOWNLEDGERSTATE": ("may have lost data", "It cannot tell what it held. Let auto-recovery finish."),
}
# A queue that overflows for a moment needs no action. Pulsar quarantines a bookie at five errors in a minute.
_MIN_OVERLOADS = 5


def check(t: Tables, case: Case) -> Results:
    yield from blind.unreadable(t, "bookkeeper")
    calls = bookie_calls(t)
    # Other operations are refused by bookies that merely lack the feature.
    refused = calls[calls["status"].isin(_ERRORS) & calls["operation"].isin(("ADD_ENTRY", *READS))]
    if len(refused):
        refused = failures(t, refused, TIMEOUT_S)
        for _, rows in refused[refused["how"] != "closed"].groupby("bookie", observed=True):
            yield _refusals(t, case, rows)
    yield from blocked_recovery(t)


def _refusals(t: Tables, case: Case, refused: pd.DataFrame) -> Finding:
    counts = refused["how"].value_counts()
    first = first_row(refused[refused["how"] == counts.index[0]])
    state, advice = _ERRORS[first.how]
    clients = turned_away(t, refused)
    start_ns, end_ns = refused["time_ns"].min(), max([refused["failed_ns"].max(), *clients["time_ns"]])
    onsets = pd.concat(rows.groupby("stream")["time_ns"].min() for rows in (refused, clients))
    harm = harm_on(t, onsets, case.others)
    passing = set(counts.index) == {"ETOOMANYREQUESTS"} and len(refused) < _MIN_OVERLOADS
    tally = listing(f"{number:,} with {status}" for status, number in counts.items())
    lines = [
        f"From {clock(start_ns)} UTC it refused requests for {count(refused['ledger'].nunique(), 'ledger')}: {tally}."
    ]
    if len(clients):
        lines.append(f"No bookie made up for it: until {clock(end_ns)} UTC, clients got PersistenceError.")
    topics, sufferers = (*harm.topics, *filter(None, clients["topic"])), connection_names(t, clients["stream"])
    return Finding(
        severity=Severity.CRITICAL if harm.unconfirmed else Severity.INFO if passing else Severity.WARNING,
        confidence=Confidence.CERTAIN,
        title=f"Bookie {first.bookie} {state}, and refused {count(len(refused), 'request')}.",
        subjects=(first.bookie,),
        metrics={"errors": len(refused), "ledgers": refused["ledger"].nunique()},
        scope=scope(t, start_ns, end_ns, refused["stream"], topics, sufferers=sorted({*harm.sufferers, *sufferers})),
        harm="\n".join(filter(None, (*lines, harm.text))),
        evidence=(
            cite(t, first, f"{first.operation} for entry {first.ledger}:{first.entry} is sent to {first.bookie}."),
            cite_packet(t, first.stream, first.reply_serial, first.failed_ns, f"It answers {first.how}."),
        ),
        remedy=Remedy(
            now=advice,
            for_good="Alert on bookies' disks and state, and keep more writable bookies than the ensemble size.",
            test="Capture again while new ledgers are written. The bookie should answer EOK.",
        ),
    )
