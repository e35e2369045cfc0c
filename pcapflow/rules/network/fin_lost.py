"""A FIN is repeated and never acknowledged, or leaves one capture point and misses the other.

## What was seen
One side closed a connection, repeated its FIN at growing intervals, and got neither an acknowledgement nor a RST.

## Why it matters
The other side does not learn of the close. A broker keeps the connection, and any producer or consumer that was still
on it, until its next pings fail, 30 to 60 s later; meanwhile their names are taken and their messages wait. A bookie
keeps the socket for good.

## What else looks the same
From one end, a FIN that arrives and whose acknowledgement is lost. Where the whole connection is dead, the lost FIN is
a symptom, and is listed under its cause.

## How to confirm it
Capture at both ends, and give both files to `analyze`. On the far host, `ss -tn` shows the connection as established.

## What to change
Find the device that drops the FINs. The usual ones are a stateful firewall that sees only one direction of a flow, a
NAT that has forgotten it, and a rule on TCP flags.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pcapflow.analysis.matching import counterparts, seen_from
from pcapflow.analysis.paths import of_the_cluster
from pcapflow.analysis.quality import sight
from pcapflow.analysis.slices import Slice, whole
from pcapflow.analysis.tcp_events import closes, events, halves
from pcapflow.model.finding import Confidence, Evidence, Remedy, Severity
from pcapflow.model.metrics import Distinct
from pcapflow.model.words import seconds
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind
from pcapflow.rules.links import during, most_connections
from pcapflow.rules.network._ends import Ends, by_shared_hosts, client_port
from pcapflow.rules.network._life import signs_of_life
from pcapflow.rules.parts import cite, cite_packet, connection_count, first_row, scope
from pcapflow.rules.result import Case, Result, Results

EXPLAINED_BY = during(most_connections, "idle-drop", "peer-unreachable", "packet-loss")

# Four sendings take 1.5 s or more. On a lossy path, or at a capture's end, fewer can go unanswered by chance.
_MIN_REPEATS = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class FinLost(Result):
    connections: Distinct
    ends: Ends
    receiver: str
    to_a_bookie: bool

    def title(self) -> str:
        witnessed = self.confidence is Confidence.CERTAIN
        fate = "never arrived" if witnessed else "got no answer, so those sockets may still be open there"
        return f"{self.connections.of('close')} from {self.ends.senders} to {self.ends.receivers} {fate}."

    def harm(self) -> str:
        if self.to_a_bookie:
            kept = "A bookie never closes an idle connection, so it may hold these sockets until it restarts."
        else:
            kept = "A Pulsar peer holds such a connection until its next pings fail, 30 to 60 s later."
        return f"From {self.onset}, {self.connections.of('connection')} may have stayed open at the other end. {kept}"

    def remedy(self) -> Remedy:
        return Remedy(
            for_good="Have the network team find what drops FINs on this path: a stateful firewall that sees only one "
            "direction, a NAT that has forgotten the flow, or a rule on TCP flags.",
            test="Close a client while capturing. Its FIN should be acknowledged the first time.",
        )

    def doubt(self) -> str:
        return {
            Confidence.CERTAIN: "",
            Confidence.LIKELY: "The FINs may arrive and their acknowledgements be lost. A capture on "
            f"{self.receiver} would tell.",
            Confidence.POSSIBLE: f"Nothing more is heard from {self.receiver}: it may simply be gone.",
        }[self.confidence]


def check(t: Tables, case: Case) -> Results:
    yield from blind.one_way(t)
    if not halves(events(t, "FIN")).duplicated().any():
        return
    fins = closes(t)
    fins = fins[(of_the_cluster(t) & ~sight(t)["one_way"]).to_numpy()[fins["stream"]] & ~fins["answered"]]
    fins = fins.assign(witness=-1)
    for index, other in enumerate(case.others):
        there = seen_from(t, other, fins, "FIN")
        fins.loc[there["watching"] & there["downstream"] & ~there["seen"], "witness"] = index
    lost = fins[(fins["repeats"] >= _MIN_REPEATS) | ((fins["witness"] >= 0) & (fins["repeats"] >= _MIN_REPEATS - 1))]
    yield from (_result(t, case, rows) for rows in by_shared_hosts(lost))


def _result(t: Tables, case: Case, lost: Slice) -> FinLost:
    first, ends = first_row(lost), Ends.of(lost)
    if (lost["witness"] >= 0).any():
        confidence = Confidence.CERTAIN
    elif not len(signs_of_life(t, lost)) and not _others_answered(t, lost):
        confidence = Confidence.POSSIBLE
    else:
        confidence = Confidence.LIKELY
    return FinLost(
        severity=Severity.WARNING,
        confidence=confidence,
        subjects=ends.subjects,
        scope=scope(t, first.time_ns, lost["last_ns"].max(), lost["stream"]),
        evidence=tuple(_evidence(t, case, lost)),
        connections=connection_count(t, lost["stream"]),
        ends=ends,
        receiver=first.receiver,
        to_a_bookie=((lost["service"] == "bookkeeper") & lost["from_client"]).any(),
    )


def _others_answered(t: Tables, lost: Slice) -> bool:
    """Whether other closes on these paths were answered at that time. A bookie's answer is a RST and nothing more."""
    fins = whole(t, closes).having("path", lost["path"])
    return bool((fins["answered"] & (fins["time_ns"] >= lost["time_ns"].min())).any())


def _evidence(t: Tables, case: Case, lost: Slice) -> Iterator[Evidence]:
    row = lost.row(lost["witness"].argmax())
    note = f"{row.sender} sends a FIN to {row.receiver} (client port {client_port(row)})."
    yield replace(cite(t, row, note, follow=True), answered=False)
    if row.repeats:
        note = (
            f"It has sent it {row.repeats + 1} times in {seconds((row.last_ns - row.time_ns) / 1e9)}, with no answer."
        )
        yield replace(cite_packet(t, row.stream, row.last_serial, row.last_ns, note), answered=False)
    if row.witness >= 0:
        other = case.others[row.witness]
        twin = whole(other, "connections").row(counterparts(t, other)[row.stream])
        note = "The connection's last packet at the other end. No FIN is there."
        yield cite_packet(other, twin.stream, twin.last_serial, twin.last_ns, note)
