"""The part of `bookie-errors` that tells of a recovery with too few answers."""

from collections.abc import Iterator

import pandas as pd

from pcapflow.analysis.paths import paths
from pcapflow.analysis.quality import sight
from pcapflow.analysis.recoveries import DENIALS, recovery_reads
from pcapflow.analysis.replicas import failures
from pcapflow.analysis.requests import ids
from pcapflow.analysis.tcp_events import server_closes
from pcapflow.model.finding import Confidence, Evidence, Finding, Remedy, Severity
from pcapflow.model.text import printable
from pcapflow.model.words import clock, count, listing
from pcapflow.pipeline.tables import Tables
from pcapflow.rules.bookies._clients import turned_away
from pcapflow.rules.bookies._moves import TIMEOUT_S, fate
from pcapflow.rules.parts import cite, connection_names, first_row, scope


def blocked_recovery(t: Tables) -> Iterator[Finding]:
    reads = recovery_reads(t)
    reads = reads[~reads["finished"]]
    if reads.empty:
        return
    failed = failures(t, reads, TIMEOUT_S)
    failed = failed[~failed["how"].isin((*DENIALS, "closed")) & _overdue(t, failed)]
    stuck = reads[reads["ledger"].isin({*failed["ledger"], *_only_fenced(t, reads)})]
    if len(stuck):
        yield _finding(t, stuck, failed)


def _overdue(t: Tables, reads: pd.DataFrame) -> pd.Series:
    return reads["time_ns"] < t.end_ns - TIMEOUT_S * 1e9


def _only_fenced(t: Tables, reads: pd.DataFrame) -> set[int]:
    """Ledgers that were fenced and never read. A bookie that is down is not even asked, so no request fails."""
    p = paths(t).assign(whole=sight(t)["whole"])
    by_client = p[p["service"] == "bookkeeper"].groupby("client_host")
    # A capture on one bookie does not show what is asked of the others.
    in_full_view = by_client["whole"].all() & (by_client["server"].nunique() > 1)
    fences = reads[reads["fencing"] & _overdue(t, reads) & reads["client_host"].isin(in_full_view.index[in_full_view])]
    for file in t.files:
        if file.unseen:
            fences = fences[~fences["time_ns"].between(file.unseen[0] - TIMEOUT_S * 1e9, file.unseen[1])]
    return set(fences["ledger"].dropna()) - set(reads["ledger"][~reads["fencing"]].dropna())


def _gone(t: Tables, fence_ns: int) -> pd.DataFrame:
    """The last close of each `bookie` that had closed its connections by then, and was not heard again."""
    p, closes = paths(t), server_closes(t)
    closes = closes[(closes["time_ns"] < fence_ns) & (p["service"] == "bookkeeper").to_numpy()[closes["stream"]]]
    closes = closes.assign(bookie=p["server"].to_numpy()[closes["stream"]])
    last = closes.sort_values("time_ns").drop_duplicates("bookie", keep="last")
    heard_ns = pd.Series(ids(t.connections["server_last_ns"])).groupby(p["server"]).max()
    return last[heard_ns[last["bookie"]].to_numpy() <= last["time_ns"].to_numpy()]


def _finding(t: Tables, stuck: pd.DataFrame, failed: pd.DataFrame) -> Finding:
    first, ledgers = first_row(stuck), sorted(set(stuck["ledger"].dropna()))
    bookies = sorted(set((failed if len(failed) else _gone(t, first.time_ns))["bookie"]))
    who = listing(bookies) or "a bookie that is down"
    refused = turned_away(t, stuck)
    topics = sorted(set(refused["topic"]) - {""})
    harm = f"From {clock(first.time_ns)} UTC, the topic or cursor of ledger {listing(ledgers)} could not load."
    if topics:
        harm += f" Clients were refused {count(len(refused), 'time')}, on {printable(listing(topics, 2))}."
    return Finding(
        severity=Severity.CRITICAL,
        confidence=Confidence.LIKELY,
        title=f"The recovery of {count(len(ledgers), 'ledger')} does not finish, for want of answers from {who}.",
        subjects=tuple(bookies),
        metrics={"errors": len(failed), "ledgers": len(ledgers)},
        scope=scope(
            t,
            first.time_ns,
            t.end_ns,
            (failed if len(failed) else stuck)["stream"],
            topics,
            sufferers=connection_names(t, refused["stream"]),
        ),
        harm=harm,
        why="A ledger that was left open must be recovered before its topic can load. That takes answers from (write "
        "quorum - ack quorum + 1) of each entry's bookies. Timeouts and errors do not count, and a bookie that is down "
        "is not even asked.",
        evidence=tuple(_evidence(t, stuck, failed, refused)),
        remedy=Remedy(
            now=f"Bring {listing(bookies) or 'the missing bookie'} back, with its data. Read-only is enough. "
            f"`bookkeeper shell ledgermetadata -ledgerid {listing(ledgers[:1])}` lists the ledger's bookies.",
            for_good="Use an ack quorum of 2 or more: with 1, recovery needs every bookie of a write set.",
            test="`bookkeeper shell ledgermetadata` should show the ledger as CLOSED.",
        ),
        doubt="The ledger's bookies and quorums are not on the wire, and another broker may have finished the "
        "recovery. The ledger's metadata would tell.",
    )


def _evidence(t: Tables, stuck: pd.DataFrame, failed: pd.DataFrame, refused: pd.DataFrame) -> Iterator[Evidence]:
    row = first_row(failed if len(failed) else stuck)
    sequel = f"which {fate(row)}" if len(failed) else "and no read of its entries follows"
    if failed.empty and len(gone := _gone(t, row.time_ns)):
        close = first_row(gone)
        yield cite(t, close, f"{close.bookie} closes its last connection, and is not heard again.")
    yield cite(t, row, f"Ledger {row.ledger} is fenced on {row.bookie}, {sequel}.", follow=True)
    if len(refused):
        yield cite(t, first_row(refused), f"{first_row(refused).server} answers a client with PersistenceError.")
