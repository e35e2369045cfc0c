"""Silences on connections to ZooKeeper, where a live session is never silent."""

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.paths import with_path
from pcapflow.analysis.quality import sight
from pcapflow.analysis.tcp_events import events
from pcapflow.pipeline.tables import Tables


@derived
def handshakes(t: Tables) -> pd.DataFrame:
    """The server's word on a session, CONNECT or EXPIRED, with `paths`' columns and the session `asked` for."""
    frames = t.zookeeper_frames
    frames = frames[frames["kind"].isin(("CONNECT", "EXPIRED"))]
    asked = frames[frames["from_client"]].drop_duplicates("stream").set_index("stream")["session"]
    return with_path(t, frames[~frames["from_client"]].join(asked.rename("asked"), on="stream"))


def session_silences(t: Tables, least_s: float) -> pd.DataFrame:
    """Frames of a client after which the server said nothing (`unanswered`), or else it said nothing more itself.

    With `paths`' columns, `silent_s`, `until_ns`, the session's `timeout_s` if seen, and `gave_up` if the client
    ended the wait by closing the connection.
    """
    frames = t.zookeeper_frames
    frames = frames[sight(t)["whole"].to_numpy()[frames["stream"]]].sort_values(["stream", "serial"])
    stream, asks, time_ns = frames["stream"], frames["from_client"], frames["time_ns"].astype("Int64")
    end_ns = t.connections["closed_ns"].to_numpy(np.int64, na_value=t.end_ns)[stream]
    heard_ns = time_ns.where(~asks).groupby(stream).bfill()
    next_ns = time_ns.where(asks).groupby(stream).shift(-1).groupby(stream).bfill()
    first_to_wait = asks & ~asks.groupby(stream).shift(fill_value=False).astype(bool)
    parts = []
    for unanswered, rows, ended_ns in ((True, first_to_wait, heard_ns), (False, asks & heard_ns.notna(), next_ns)):
        until_ns = np.minimum(ended_ns.to_numpy(np.int64, na_value=t.end_ns), end_ns)
        silent_s = (until_ns - frames["time_ns"]) / 1e9
        rows = rows & (silent_s >= least_s) & (frames["kind"] != "CLOSE")
        parts.append(frames.assign(unanswered=unanswered, until_ns=until_ns, silent_s=silent_s)[rows])
    found = pd.concat(parts, ignore_index=True)
    for file in t.files:
        if file.unseen:
            found = found[(found["time_ns"] > file.unseen[1]) | (found["until_ns"] < file.unseen[0])]
    granted = handshakes(t).groupby("stream")["timeout_ms"].first().astype("float64") / 1000
    first = events(t, "FIN", "RST").drop_duplicates("stream")
    left_ns = first[first["from_client"]].set_index("stream")["time_ns"].astype("Int64")
    found = found.join(granted.rename("timeout_s"), on="stream").join(left_ns.rename("left_ns"), on="stream")
    gave_up = found["unanswered"] & (found["left_ns"] == found["until_ns"]).fillna(False).astype(bool)
    return with_path(t, found.assign(gave_up=gave_up)).sort_values("time_ns")
