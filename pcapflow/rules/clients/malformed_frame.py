"""A checksum, length or required field is wrong in bytes that were captured whole.

## What was seen
A frame failed its CRC32C, did not parse, lacked a required field, or was not followed by another where its length says.
Bytes that the capture cut off or missed are never counted.

## Why it matters
A broker refuses a SEND with a bad checksum, and a consumer discards such a message. A frame that cannot be parsed
usually costs the connection, with all producers and consumers on it.

## What else looks the same
Damage to the capture alone, by a mirror port, a bad copy, or a tool that blanks payloads. The receiver then carries on
as if nothing had happened.

## How to confirm it
Look for a checksum or decoding error in the receiver's log. Capture at both ends: if the frame leaves whole, the path
damages it.

## What to change
If it leaves damaged, upgrade the sender's library, and check that the application does not reuse a buffer before its
send completes. Otherwise test the proxies and network cards on the path.
"""

import pandas as pd

from pcapflow.analysis.paths import with_path
from pcapflow.analysis.quality import sight
from pcapflow.model.finding import Confidence, Finding, Remedy, Severity
from pcapflow.model.words import clock, count, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.case import Case, Results
from pcapflow.rules.parts import cite, first_row, scope

# A receiver that chokes on a frame closes at once.
_REACTS_S = 1
_WORDS = {
    "LENGTH": "a wrong length",
    "UNPARSABLE": "bytes that do not parse",
    "MISSING_FIELD": "a required field missing",
    "CHECKSUM": "a wrong checksum",
    "BATCH": "a batch that does not unpack",
}


def check(t: Tables, case: Case) -> Results:
    yield from blind.unreadable_in_both(t)
    if t.flaws.empty:
        return
    c, flaws = t.connections, with_path(t, t.flaws)
    # After a hole or a late start, a payload that holds frames can pass for the stream, and then seems to break off.
    in_step = (c["opened"] & (c["cut_bytes"] == 0) & (c["missed_bytes"] == 0) & ~sight(t)["one_way"]).to_numpy()
    closed_s = (c["closed_ns"].array.take(flaws["stream"].to_numpy()) - flaws["time_ns"]) / 1e9
    flaws["fatal"] = closed_s.between(0, _REACTS_S).fillna(False).astype(bool)
    flaws = flaws[(flaws["kind"] != "LENGTH") | in_step[flaws["stream"]] | flaws["fatal"]]
    # A broker passes entries on as it got them.
    passed_on = (flaws["command"] == "MESSAGE") & (flaws["kind"] == "BATCH")
    flaws["sender"] = flaws["client_host"].where(flaws["from_client"], flaws["server"])
    for (_, stored), own in flaws.groupby(["sender", passed_on]):
        yield _finding(t, own, bool(stored))


def _finding(t: Tables, own: pd.DataFrame, passed_on: bool) -> Finding:
    first, commands = first_row(own), t.commands
    refused = ((commands["error"] == "ChecksumError") & commands["stream"].isin(own["stream"])).sum()
    closed = own["stream"][own["fatal"]].nunique()
    effects = [f"The broker refused {count(refused, 'SEND')} for it."] * bool(refused)
    effects += [f"{count(closed, 'connection')} closed right afterwards."] * bool(closed)
    kinds = own.drop_duplicates("kind")
    receivers = own["server"].where(own["from_client"], own["client_host"]).unique()
    return Finding(
        severity=Severity.WARNING,
        confidence=Confidence.CERTAIN if refused else Confidence.LIKELY if closed else Confidence.POSSIBLE,
        title=f"{count(len(own), 'frame')} from {first.sender} had {listing(_WORDS[kind] for kind in kinds['kind'])}.",
        subjects=(first.sender,),
        metrics={"frames": len(own)},
        scope=scope(t, own["time_ns"].min(), own["time_ns"].max(), own["stream"]),
        harm=f"From {clock(first.time_ns)} UTC, {count(len(own), 'damaged frame')} went to {listing(receivers)}. "
        + (" ".join(effects) or "No reaction to that shows."),
        why="A broker does not open batches, so these were most likely damaged when published." * passed_on,
        evidence=tuple(cite(t, row, f"A frame with {_WORDS[row.kind]}.") for row in kinds.itertuples()),
        remedy=Remedy(
            now="Capture at both ends, to learn whether the frames leave damaged or are damaged on the way.",
            for_good="If they leave damaged, upgrade the sender's library, and check that no buffer is reused before "
            "its send completes. Otherwise test the proxies and network cards on the path.",
            test="A new capture at the receiver should hold no such frame.",
        ),
        doubt="" if refused else "The capture alone may be damaged. The receiver's log would tell.",
    )
