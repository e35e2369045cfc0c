"""When hosts and processes were heard."""

from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis.requests import ids
from pcapflow.analysis.spans import NEVER, Axis
from pcapflow.analysis.tcp_events import events
from pcapflow.columns.wire import Array
from pcapflow.pipeline.tables import Tables


class Voices:
    """The times at which some speakers sent a frame, or with `kernel` anything that shows that they hear their peer.

    `clients` and `servers` give, for each stream, the number of the speaker at that end, or -1 for one of no interest.
    """

    def __init__(self, t: Tables, clients: Any, servers: Any, kernel: bool) -> None:
        self._axis, self._t = Axis(t.start_ns), t
        speakers = np.column_stack((servers, clients))
        places = [np.array([-1, NEVER])]

        def add(table: pd.DataFrame, from_client: Any, time_ns: Any, known: Any = True) -> None:
            who = speakers[table["stream"].to_numpy(), np.asarray(from_client, np.int8)]
            rows = (who >= 0) & known
            places.append(self._axis.place(who[rows], np.asarray(time_ns)[rows]))

        for table in (t.sends, t.flows, t.acks, t.bookie_requests):
            add(table, True, table["time_ns"])
        for table in (t.receipts, t.deliveries, t.bookie_replies):
            add(table, False, table["time_ns"])
        add(t.commands, t.commands["from_client"], t.commands["time_ns"])
        if kernel:
            answers = events(t, "SYN_ACK", "FIN_ACKED", "RST", "RECOVERED", "DSACK", "ZERO_WINDOW", "WINDOW_OPEN")
            add(answers, answers["from_client"], answers["time_ns"])
            probes = t.silences[t.silences["answer"] == "ACK"]
            add(probes, ~probes["from_client"], ids(probes["answer_ns"]))
            for table, by_client in ((t.sends, False), (t.bookie_requests, False), (t.commands, None)):
                delay_ns = (table["tcp_ack_s"].fillna(0).to_numpy(float) * 1e9).astype(np.int64)
                side = ~table["from_client"] if by_client is None else by_client
                add(table, side, table["time_ns"] + delay_ns, table["tcp_ack_s"].notna().to_numpy())
            for side in ("client", "server"):
                last_ns = ids(t.connections[f"{side}_last_ns"])
                add(t.connections, side == "client", last_ns, last_ns >= 0)
        self._places = np.sort(np.concatenate(places))

    def around(self, speaker: Any, time_ns: Any) -> tuple[Array, Array]:
        """When each speaker was last heard up to that time, and first after it; else the capture's start and end."""
        after = np.searchsorted(self._places, self._axis.place(speaker, time_ns), "right")

        def moment(places: Array, otherwise: int) -> Array:
            return np.where(self._axis.owner(places) == np.asarray(speaker), self._axis.time_ns(places), otherwise)

        return moment(self._places[after - 1], self._t.start_ns), moment(self._places[after], self._t.end_ns)
