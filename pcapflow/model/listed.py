"""A producer or consumer on one topic partition, as the broker's stats list it."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Listed:
    """What the stats leave out is None."""

    source: tuple[str, str]  # the file and partition: the same for all that share a topic, named or not
    name: str | None
    client: str
    topic: str | None
    version: str | None
    connected_ns: int | None
    active_ns: int | None  # the stats were taken no earlier than this
    producer_id: int | None = None
    subscription: str | None = None  # None for a producer
    subscription_type: str | None = None
    last_sent_ns: int | None = None  # 0 if the broker has sent it nothing
    messages: int | None = None  # sent to it since it connected
    hash_ranges: tuple[tuple[int, int], ...] = ()
    message_bytes: float | None = None  # the mean on its topic
    ledgers: frozenset[int] = frozenset()  # some of its topic's
