"""A producer or consumer on one topic partition, as the broker's stats list it."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, eq=False)
class Listed:
    """What the stats leave out is None."""

    source: str  # its topic, or else the file: the same for all on one partition
    topic: str | None
    ledgers: frozenset[int]  # some of that partition's
    taken_ns: int  # the stats were taken no earlier than this
    name: str | None
    client: str | None  # stats that are summed over partitions have no addresses
    version: str | None
    connected_ns: int | None
    producer_id: int | None
    subscription: str | None  # None for a producer
    subscription_type: str | None
    last_sent_ns: int | None
    last_ack_ns: int | None
    unacked: int | None
    permits: int | None
    messages: int | None  # sent to it since it connected
    bytes: int | None
    hash_ranges: tuple[tuple[int, int], ...]
