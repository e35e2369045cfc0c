"""Who sent a packet, and whether it was answered, as far as the tables say."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.columns.wire import Array
from pcapflow.pipeline.tables import Tables

# The other events can stand at a packet from the side that they are not about.
_OWN_EVENTS = ("SYN", "SYN_ACK", "FIN", "RST", "AFTER_RST", "KEEPALIVE", "RETRANSMISSION", "ZERO_WINDOW", "DSACK")


def sent_by_client(t: Tables, stream: int, serial: int) -> bool | None:
    sides = _said(_senders(t), serial)
    c = t.connections
    if not sides and c.at[stream, "last_serial"] == serial:
        last = {side: c.at[stream, f"{side}_last_ns"] for side in ("client", "server")}
        sides = {side == "client" for side, ns in last.items() if pd.notna(ns) and ns == c.at[stream, "last_ns"]}
    return sides.pop() if len(sides) == 1 else None


def was_answered(t: Tables, serial: int) -> bool | None:
    """False only where a silence's end was judged so: elsewhere the capture may just lack the answer."""
    answers = _said(_answers(t), serial)
    return answers.pop() if len(answers) == 1 else None


def _said(claims: list[tuple[Array, Array]], serial: int) -> set[bool]:
    return {value for serials, values in claims for value in values[serials == serial].tolist()}


def _claim(serials: pd.Series, values: pd.Series | bool) -> tuple[Array, Array]:
    return serials.to_numpy(np.uint32), np.broadcast_to(np.asarray(values, bool), len(serials))


@derived
def _senders(t: Tables) -> list[tuple[Array, Array]]:
    def claims() -> Iterator[tuple[Array, Array]]:
        yield from (_claim(rows["serial"], True) for rows in (t.sends, t.flows, t.acks, t.bookie_requests))
        yield from (_claim(rows["serial"], False) for rows in (t.receipts, t.deliveries, t.bookie_replies))
        events = t.events.loc[t.events["kind"].isin(_OWN_EVENTS), ["serial", "from_client"]]
        ended = t.silences[t.silences["breaker"] != "CAPTURE_END"]
        for rows in (t.commands, t.flaws, t.zookeeper_frames, events, ended):
            yield _claim(rows["serial"], rows["from_client"])
        answered = ended.dropna(subset="answer_serial")
        yield _claim(answered["answer_serial"], ~answered["from_client"])

    return list(claims())


@derived
def _answers(t: Tables) -> list[tuple[Array, Array]]:
    due = t.silences[(t.silences["answer"] != "NOT_DUE") & (t.silences["breaker"] != "CAPTURE_END")]
    acknowledged = (rows["serial"][rows["tcp_ack_s"].notna()] for rows in (t.sends, t.commands, t.bookie_requests))
    return [_claim(due["serial"], due["answer"] != "NONE"), *(_claim(serials, True) for serials in acknowledged)]
