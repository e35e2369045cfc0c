"""Each session's permits over time, and the turns that they entitled it to."""

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.peers import by_session, peers
from pcapflow.analysis.slices import whole
from pcapflow.analysis.spans import NEVER, Axis
from pcapflow.model.arrays import Array, changes
from pcapflow.pipeline.tables import Tables


@derived
def balances(t: Tables) -> pd.DataFrame:
    """One row a FLOW, a MESSAGE (`delivered` entries) and a session's end, by session and time, until `until_ns`.

    `balance` is null without the SUBSCRIBE, and from the first bytes that the capture missed. `room` is whether the
    broker could send, as far as is known. `spare` is whether the balance, known or not, is above the lowest that it
    reaches: a broker sends single messages only to a consumer with permits, so then it surely has some. `counted`
    is the balance from 0 at the session's first frame. It is `blurred` where it ran out at times that were folded away.
    """
    s, f, d = peers(t), t.flows, t.deliveries
    session = np.concatenate((f["session"], d["session"], s.index)).astype(np.int32)
    end_ns = s["end_ns"].to_numpy()[session]
    time_ns = np.minimum(np.concatenate((f["time_ns"], d["time_ns"], s["end_ns"])), end_ns)
    serial = np.concatenate((f["serial"], d["serial"], np.full(len(s), NEVER)))
    order = np.lexsort((serial, Axis(t.start_ns).place(session, time_ns)))
    session, time_ns, closing = session[order], time_ns[order], order >= len(f) + len(d)
    balance = np.concatenate((f["balance"], d["balance"], np.zeros(len(s), np.int64)))[order]
    balance = np.where(closing & ~changes(session), np.roll(balance, 1), balance)
    unknown = time_ns >= _known_until_ns(t)[session]
    weight, span_ns = (np.concatenate((f[c], d[c], np.zeros(len(s), np.int32)))[order] for c in ("weight", "span_ns"))
    # A folded row has the least balance of those that it stands for, and they came amid the session's next rows.
    dry_until = pd.Series(np.where(balance > 0, 0, time_ns + span_ns), copy=False)
    blurred = time_ns < dry_until.groupby(session).cummax().to_numpy() if span_ns.any() else np.zeros(len(order), bool)
    columns = {
        "session": session,
        "time_ns": time_ns,
        "until_ns": np.where(closing, time_ns, np.roll(time_ns, -1)),
        "delivered": weight * (order >= len(f)),
        "counted": balance,
        "blurred": blurred,
        "balance": pd.arrays.IntegerArray(balance, unknown),
        "room": (((balance > 0) & ~blurred) | unknown) & ~closing,
        "spare": (balance > np.minimum.reduceat(balance, np.flatnonzero(changes(session)))[session]) & ~closing,
    }
    return pd.DataFrame(columns, copy=False)


def _known_until_ns(t: Tables) -> Array:
    s, holes = peers(t), t.events[t.events["kind"] == "HOLE"]
    axis, stream = Axis(t.start_ns), s["stream"].to_numpy()
    places = np.append(np.sort(axis.place(holes["stream"], holes["time_ns"])), -1)
    first = places[np.searchsorted(places[:-1], axis.place(stream, s["time_ns"]))]
    until = np.where(axis.owner(first) == stream, axis.time_ns(first), t.end_ns + 1)
    cut = t.connections["cut_bytes"].to_numpy()[stream] > 0
    return np.where(s["announced"].to_numpy(bool) & ~cut, until, 0)


def turns(t: Tables) -> pd.DataFrame:
    """For each row of `balances`: the entries `due` to it while it held, and whether it `got` one at its end.

    Every entry is due in equal parts to the sessions of its lane and priority that had room. A consumer that takes
    fewer because it is slow has no room, so nothing is due to it.
    """
    b, s = balances(t), peers(t)
    rivals = s.groupby(["lane", "priority"], dropna=False).ngroup().to_numpy()[b["session"]]
    order = np.argsort(Axis(t.start_ns).place(rivals, b["time_ns"]), kind="stable")
    room, delivered = b["room"].to_numpy(), b["delivered"].to_numpy()
    step = np.diff((room | b["blurred"].to_numpy()).astype(np.int8), prepend=0)[order]
    dealt = np.empty(len(b))
    dealt[order] = np.cumsum(delivered[order] / np.maximum(np.cumsum(step) - step, 1))
    due, got = room * np.diff(dealt, append=0), np.roll(delivered, -1)
    columns = {"member": by_session(t, b, "member"), "due": due, "got": got}
    return pd.DataFrame({name: b[name] for name in ("time_ns", "until_ns")} | columns, copy=False)


@derived
def first_waits(t: Tables) -> pd.DataFrame:
    """For each `session`: from the answer to its SUBSCRIBE until its first row of `balances`, when it had no permits.

    That is no time at all where the capture lacks either frame.
    """
    b, c, openings = whole(t, balances), whole(t, "commands"), t.consumer_ids["opening"].to_numpy()
    until_ns, s = b["time_ns"][changes(b["session"])], whole(t, peers)
    answers = np.append(c["reply"], -1)[openings.clip(min=-1)].clip(min=-1)
    time_ns = np.where(s["announced"], np.minimum(np.append(c["time_ns"], NEVER)[answers], until_ns), until_ns)
    return pd.DataFrame({"session": s.rows, "time_ns": time_ns, "until_ns": until_ns}, copy=False)


@derived
def since_last_grant(t: Tables) -> tuple[Array, Array]:
    """For each session, the permits that it spent after its last FLOW, and its largest grant or 0.

    A client grants once it has earned a fixed number. So a FLOW is overdue once it has finished as many as it ever
    granted, whatever its balance.
    """
    b, f = whole(t, balances), whole(t, "flows")
    granted, largest = np.zeros((2, len(peers(t))), np.int64)
    last = len(f) - 1 - np.unique(f["session"][::-1], return_index=True)[1]
    granted[f["session"][last]] = f["balance"][last]
    np.maximum.at(largest, f["session"], f["permits"] // f["weight"])
    return granted - b["counted"][np.diff(b["session"], append=-1) != 0], largest
