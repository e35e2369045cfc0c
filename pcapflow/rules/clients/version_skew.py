"""A client's version lacks a feature that its traffic relies on.

## What was seen
The broker refused a request with UnsupportedVersionError, or a client was sent something that the protocol version in
its CONNECT does not have: batches (from 4), authentication challenges (from 14), or chunks (no protocol version marks
them, but the .NET client joins them while declaring 14, so only lower versions are suspected).

## Why it matters
An old client hands batches or chunks to the application as they are, and loses its connection over a challenge.

## What else looks the same
A library that declares a lower protocol version than it implements. Versions that merely differ are no fault, and are
not reported. A client that connected before the capture has no known version.

## How to confirm it
`pulsar-admin topics stats TOPIC` gives each client's version. Compare it with that library's release notes.

## What to change
Upgrade the client library, or turn the feature off until then.
"""

import pandas as pd

from pcapflow.analysis.paths import with_path
from pcapflow.analysis.sessions import versions
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.text import printable
from pcapflow.model.words import clock, count, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.case import Case, Results
from pcapflow.rules.parts import cite, first_row, scope

TIMELESS = True

# Each feature's first protocol version, and what to do until the client has it.
_FEATURES = {
    "batches": (4, "Turn batching off in the topic's producers."),
    "authentication challenges": (14, "Give the client credentials that outlive its connections."),
    "chunks": (14, "Keep messages below the broker's size limit, with chunking off."),
}


def check(t: Tables, case: Case) -> Results:
    yield from blind.unreadable(t, "pulsar")
    commands = t.commands
    if len(refused := commands[commands["error"] == "UnsupportedVersionError"]):
        yield _finding(t, refused, "")
    hellos = commands[commands["command"] == "CONNECT"]
    for feature, (since, _) in _FEATURES.items():
        old = hellos["stream"][hellos["protocol_version"].fillna(0) < since]
        if len(old) and len(frames := _uses(t, feature, old)):
            yield _finding(t, frames, feature)


def _uses(t: Tables, feature: str, streams: pd.Series) -> pd.DataFrame:
    d = t.deliveries
    frames, used = {
        "batches": (d, d["batched"]),
        "chunks": (d, d["chunk"].notna()),
        "authentication challenges": (t.commands, t.commands["command"] == "AUTH_CHALLENGE"),
    }[feature]
    return frames[used & frames["stream"].isin(streams)]


def _finding(t: Tables, frames: pd.DataFrame, feature: str) -> Finding:
    """With no `feature`, the frames are the broker's refusals."""
    own = with_path(t, frames)
    first, hosts = first_row(own), sorted(own["client_host"].unique())
    known = printable(listing(versions(t)["client"][own["stream"].unique()].dropna().unique(), 2))
    since, meanwhile = _FEATURES.get(feature, (0, ""))
    what = f"the {feature} that it is sent" if feature else "what it asks of the broker"
    note = f"{feature.capitalize()} need protocol version {since}." if feature else "UnsupportedVersionError."
    if guess := feature == "chunks":
        note = f"A chunk goes to a client below protocol version {since}, which may not join it."
    cost = f"it was sent {count(len(own), 'such frame')}" if feature else f"{count(len(own), 'request')} failed"
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.POSSIBLE if guess else Confidence.LIKELY if feature else Confidence.CERTAIN,
        title=f"The client{f' ({known})' if known else ''} on {listing(hosts, 2)} {'may be' if guess else 'is'} "
        f"too old for {what}.",
        subjects=tuple(hosts),
        metrics={"frames": len(own)},
        scope=scope(t, first.time_ns, own["time_ns"].max(), own["stream"]),
        harm=f"From {clock(first.time_ns)} UTC, {cost}.",
        evidence=(cite(t, first, note, follow=True),),
        remedy=Remedy(meanwhile, "Upgrade the client library.", "Consume the same topic with the new version."),
        doubt="The library may implement more than it declares. Its release notes would tell." * bool(feature),
    )
