"""What a capture had the chance to show. `diff` needs it to tell a fix from a quiet capture."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class PathSeen:
    """The connections from one host to one server."""

    client_host: str
    server: str
    longest_silence_s: float | None  # whatever came of it
    survived_silence_s: float | None  # the longest after which a packet was answered
    probes: int  # of TCP keep-alive
    probe_interval_s: float | None
    ping_interval_s: float | None  # of Pulsar's own


@dataclass(frozen=True)
class Coverage:
    """Of each kind, the busiest."""

    paths: tuple[PathSeen, ...] = ()
    hosts: dict[str, int] = field(default_factory=dict)  # packets with data, of those that sent any packet
    topics: dict[str, int] = field(default_factory=dict)  # entries published and delivered, over all partitions
    subscriptions: dict[str, int] = field(default_factory=dict)  # entries delivered, by `TOPIC SUBSCRIPTION`
    complete: bool = True  # false if quieter ones were left out
