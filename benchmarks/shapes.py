"""The shapes of traffic. Each writes to a wire, and returns how many entries were sent and delivered."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import lz4.block

from benchmarks.peers import Author, Consumer, Content, Ledger, Producer, command, connect, frame
from benchmarks.wire import LossyWire, TunnelledWire, Wire
from pcapflow.protocols.pulsar import pulsar_pb2 as pb

_KINDS = ("Shared", "Key_Shared")


class Entries(NamedTuple):
    sent: int
    delivered: int


def _topic(number: int) -> str:
    return f"persistent://public/default/events-{number}"


def _host(number: int) -> str:
    return f"10.2.{number // 250}.{number % 250 + 1}"


def _singles(size: int) -> list[Content]:
    payload = random.Random(0).randbytes(size)
    keys = (pb.MessageMetadata(partition_key=f"key-{key}", uncompressed_size=size) for key in range(1000))
    return [Content(payload, key.SerializePartialToString()) for key in keys]


def _batch(key: str) -> Content:
    """A hundred messages of 1 KB with one key, which LZ4 takes to a third."""
    source = random.Random(key)
    member = pb.SingleMessageMetadata(partition_key=key, payload_size=1024).SerializeToString()
    plain = b"".join(len(member).to_bytes(4) + member + source.randbytes(320).ljust(1024) for _ in range(100))
    metadata = pb.MessageMetadata(
        partition_key=key, num_messages_in_batch=100, compression="LZ4", uncompressed_size=len(plain)
    )
    return Content(lz4.block.compress(plain, store_size=False), metadata.SerializePartialToString(), 100)


def _cluster(wire: Wire, rounds: float, contents: list[Content]) -> Entries:
    """Two topics, each with two producers, a ledger and four consumers. In a round every producer sends one entry."""
    topics = []
    for number, kind in enumerate(_KINDS):
        end, topic = connect(wire, _host(number), 40000), _topic(number)
        consumers = [Consumer(wire, end, 4 * number + n, topic, kind) for n in range(4)]
        sources = (2 + 2 * number, 3 + 2 * number)
        producers = [Producer(wire, connect(wire, _host(n), 40000), f"source-{n}", topic) for n in sources]
        topics.append((producers, Ledger(wire, number + 1), consumers))
    for turn in range(round(rounds)):
        keys = (2 * turn % len(contents), (2 * turn + 1) % len(contents))
        for producers, ledger, consumers in topics:
            entries = [producer.send(contents[key]) for producer, key in zip(producers, keys, strict=True)]
            for producer, key, entry, entry_id in zip(producers, keys, entries, ledger.add(entries), strict=True):
                producer.confirm(ledger.number, entry_id)
                consumers[key % 4].receive(ledger.number, entry_id, entry, contents[key].messages)
            wire.acknowledge(consumers[0].end.peer)
    total = sum(ledger.entries for _, ledger, _ in topics)
    return Entries(total, total)


def _load(wire: Wire, scale: float, length: float) -> Entries:
    return _cluster(wire, 44_000 * scale * length, _singles(300))


def _batches(wire: Wire, scale: float, length: float) -> Entries:
    return _cluster(wire, 400 * scale * length, [_batch(f"key-{key}") for key in range(100)])


def _loss(wire: Wire, scale: float, length: float) -> Entries:
    return _cluster(wire, 1800 * scale * length, _singles(5000))


def _idle(wire: Wire, scale: float, length: float) -> Entries:
    """Ten connections a host. Each publishes once, and then only answers the broker's pings."""
    content, ends = _singles(300)[0], []
    count = round(7000 * scale)
    for n in range(count):
        ends.append(connect(wire, _host(n // 10), 40000 + n % 10))
        producer = Producer(wire, ends[-1], f"source-{n}", _topic(n // 10))
        producer.send(content)
        producer.confirm(n // 10 + 1, n % 10)
        wire.acknowledge(producer.end)
        wire.wait(30 / count)
    ping, pong = frame(command("PING")), frame(command("PONG"))
    # Connecting and publishing take as many packets as four rounds of pings.
    for _ in range(round(10 * length) - 4):
        for end in ends:
            wire.exchange(end.peer, ping, pong)
            wire.wait(30 / count)
    return Entries(count, 0)


def _consumers(wire: Wire, scale: float, length: float) -> Entries:
    """Five consumers a subscription and fifty a connection, each served every five seconds."""
    contents, consumers, turns = _singles(300), [], round(13.7 * length - 1.7)
    count = 5 * round(1000 * scale)
    for first in range(0, count, 50):
        end = connect(wire, _host(first // 50), 40000)
        for n in range(first, min(first + 50, count)):
            consumers.append(Consumer(wire, end, n, _topic(n // 5), _KINDS[n // 5 % 2]))
    authors = [Author(f"source-{n}") for n in range(count // 5)]
    for turn in range(turns):
        for n, consumer in enumerate(consumers):
            entry_id = 5 * turn + n % 5
            consumer.receive(n // 5 + 1, entry_id, authors[n // 5].entry(contents[entry_id % 1000], wire.now_us))
            wire.acknowledge(consumer.end.peer)
            wire.wait(5 / count)
    return Entries(0, turns * count)


@dataclass(frozen=True)
class Shape:
    file_name: str
    conversation: Callable[[Wire, float, float], Entries]
    size: float = 1
    wire: type[Wire] = Wire

    def build(self, path: Path, scale: float, length: float = 1) -> tuple[int, Entries]:
        """Returns the numbers of packets and entries."""
        # An interrupted build must not pass for a short capture.
        partial = path if path.is_fifo() else path.with_suffix(".partial")
        with partial.open("wb", buffering=1 << 20) as file:
            wire = self.wire(file)
            entries = self.conversation(wire, self.size * scale, length)
        partial.replace(path)
        return wire.packets, entries


SHAPES = {
    Path(shape.file_name).stem: shape
    for shape in (
        Shape("load.pcap", _load),
        Shape("idle.pcap", _idle),
        Shape("consumers.pcap", _consumers),
        Shape("batches.pcap", _batches),
        Shape("loss.pcap", _loss, wire=LossyWire),
        Shape("vxlan.pcapng", _load, size=0.175, wire=TunnelledWire),
    )
}
