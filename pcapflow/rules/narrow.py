"""What the user's selection leaves, in words."""

from pcapflow.analysis.narrow import known_topics
from pcapflow.analysis.sessions import consumer_sessions, producer_sessions
from pcapflow.model.selection import Extent
from pcapflow.pipeline.tables import Tables


def extent(points: list[Tables]) -> Extent:
    timed = [t for t in points if t.end_ns]
    return Extent(
        min((t.start_ns for t in timed), default=0),
        max(t.end_ns for t in points),
        {topic for t in points for topic in known_topics(t)},
        {end for t in points for side in ("client", "server") for end in t.connections[side].unique()},
        any(own(t)["topic"].isna().any() for t in points for own in (consumer_sessions, producer_sessions)),
    )
