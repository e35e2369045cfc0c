"""A broker that deals by permits, and consumers that acknowledge and grant as a client library does."""

from dataclasses import dataclass, field
from math import inf

from tests.support import pulsar
from tests.support.consumers import LEDGER, Script

BROKER = "10.1.0.10"


@dataclass
class Worker:
    """From each of those seconds on, its acks or FLOWs are never sent, or the broker's MESSAGEs to it are not."""

    queue: int = 10
    no_acks: float = inf
    no_flows: float = inf
    no_messages: float = inf
    earned: int = field(default=0, init=False)


def conversation(kind, *workers, producer=True, seconds=100, every=0.5, skipped=(), **fields):
    """The n-th worker is `worker-n` on 10.1.0.10n. A second client host shows that the capture is the broker's."""
    script = Script(kind)
    ends, permits = [script.worker(own.queue, **fields) for own in workers], [own.queue for own in workers]
    shop = pulsar.connect(script.network, "10.1.0.99")
    if producer:
        pulsar.create_producer(shop)
    for at in range(30, seconds + 1, 30):
        for connection in (*ends, shop):
            script.says(at, connection.server, pulsar.PING)
            script.says(at, connection.client, pulsar.PONG)
    for entry in range(1, int((seconds - 1) / every)):
        at, key = 1 + entry * every, entry % 12
        stored = pulsar.entry(sequence_id=entry, partition_key=f"key-{key}" if kind == "Key_Shared" else None)
        if producer:
            script.says(at, shop.client, pulsar.send(entry, stored))
            script.says(at + 0.005, shop.server, pulsar.receipt(entry, LEDGER, entry))
        turn = [(entry + n) % len(workers) for n in range(len(workers))]
        owners = {"Shared": turn, "Key_Shared": [key % len(workers)]}.get(kind, [0])
        owners = [n for n in owners if permits[n] > 0]
        if not owners or entry in skipped or at >= workers[owners[0]].no_messages:
            continue
        own, connection = workers[owners[0]], ends[owners[0]]
        script.says(at + 0.01, connection.server, pulsar.message(LEDGER, entry, stored))
        permits[owners[0]] -= 1
        own.earned += 1
        if at < own.no_acks:
            script.says(at + 0.05, connection.client, pulsar.ack(LEDGER, entry))
        if at < own.no_flows and own.earned >= own.queue // 2:
            script.says(at + 0.06, connection.client, pulsar.flow(own.earned))
            permits[owners[0]] += own.earned
            own.earned = 0
    return script
