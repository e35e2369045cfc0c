"""A producer or consumer on one topic partition, as the broker's stats or its own later SUBSCRIBE list it."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, eq=False)
class Listed:
    """What the stats leave out is None."""

    source: str  # its topic, or else the file: the same for all on one partition
    topic: str | None = None
    ledgers: frozenset[int] = frozenset()  # some of that partition's
    taken_ns: int  # the stats were taken no earlier than this
    name: str | None = None
    client: str | None = None  # stats that are summed over partitions have no addresses
    version: str | None = None
    connected_ns: int | None = None
    producer_id: int | None = None
    subscription: str | None = None  # None for a producer
    subscription_type: str | None = None
    last_sent_ns: int | None = None
    last_ack_ns: int | None = None
    unacked: int | None = None
    permits: int | None = None
    messages: int | None = None  # sent to it since it connected
    bytes: int | None = None
    hash_ranges: tuple[tuple[int, int], ...] = ()
