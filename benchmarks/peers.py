"""Pulsar's clients and BookKeeper's ledgers. Each keeps its commands and changes only their numbers, for speed."""

import struct
from dataclasses import dataclass
from typing import Any

import google_crc32c

from benchmarks.wire import End, Wire
from pcapflow.protocols.pulsar import pulsar_pb2 as pb

BROKER = ("10.1.0.10", 6650)
_QUEUE = 1000
_SIZES = struct.Struct(">II")


def command(name: str, /, **fields: object) -> Any:
    number = pb.BaseCommand.Type.Value(name)
    return pb.BaseCommand(type=number, **{pb.BaseCommand.DESCRIPTOR.fields_by_number[number].name: fields})


def frame(base: Any, rest: bytes = b"") -> bytes:
    data: bytes = base.SerializePartialToString()
    return _SIZES.pack(4 + len(data) + len(rest), len(data)) + data + rest


def connect(wire: Wire, host: str, port: int) -> End:
    end = wire.connect((host, port), BROKER)
    wire.exchange(
        end,
        frame(command("CONNECT", client_version="Pulsar-Go-v0.20.0", protocol_version=20)),
        frame(command("CONNECTED", server_version="Pulsar Server4.2.4", protocol_version=20)),
    )
    return end


@dataclass(frozen=True)
class Content:
    """What an entry carries. `metadata` is serialised, and lacks the fields that the producer adds."""

    payload: bytes
    metadata: bytes
    messages: int = 1


class Author:
    """Makes a producer's entries."""

    def __init__(self, name: str) -> None:
        self.sequence_id = 0
        self._metadata = pb.MessageMetadata(producer_name=name)

    def entry(self, content: Content, now_us: int) -> bytes:
        self._metadata.sequence_id, self._metadata.publish_time = self.sequence_id, now_us // 1000
        self.sequence_id += content.messages
        metadata: bytes = self._metadata.SerializeToString() + content.metadata
        covered = len(metadata).to_bytes(4) + metadata + content.payload
        return struct.pack(">HI", 0x0E01, google_crc32c.value(covered)) + covered


class Producer:
    def __init__(self, wire: Wire, end: End, name: str, topic: str) -> None:
        self.wire, self.end, self._author = wire, end, Author(name)
        self._send, self._receipt = command("SEND", producer_id=1), command("SEND_RECEIPT", producer_id=1)
        self._sent, self._confirmed = self._send.send, self._receipt.send_receipt
        self._stored = self._confirmed.message_id
        wire.exchange(
            end,
            frame(command("PRODUCER", topic=topic, producer_id=1, request_id=1, producer_name=name)),
            frame(command("PRODUCER_SUCCESS", request_id=1, producer_name=name)),
        )

    def send(self, content: Content) -> bytes:
        self._sent.sequence_id = self._confirmed.sequence_id = self._author.sequence_id
        self._sent.num_messages = content.messages
        entry = self._author.entry(content, self.wire.now_us)
        self.wire.send(self.end, frame(self._send, entry))
        return entry

    def confirm(self, ledger: int, entry_id: int) -> None:
        self._stored.ledgerId, self._stored.entryId = ledger, entry_id
        self.wire.send(self.end.peer, frame(self._receipt))


class Consumer:
    def __init__(self, wire: Wire, end: End, number: int, topic: str, kind: str) -> None:
        self.wire, self.end, self._number, self._used = wire, end, number, 0
        self._message = command("MESSAGE", consumer_id=number)
        self._ack = command("ACK", consumer_id=number, ack_type="Individual")
        self._delivered, self._acked = self._message.message.message_id, self._ack.ack.message_id.add()
        names = {"topic": topic, "subscription": "work", "consumer_name": f"worker-{number}"}
        wire.exchange(
            end,
            frame(command("SUBSCRIBE", consumer_id=number, request_id=number, subType=kind, **names)),
            frame(command("SUCCESS", request_id=number)),
        )
        wire.send(end, self._flow(_QUEUE))
        wire.acknowledge(end.peer)

    def receive(self, ledger: int, entry_id: int, entry: bytes, messages: int = 1) -> None:
        self._delivered.ledgerId = self._acked.ledgerId = ledger
        self._delivered.entryId = self._acked.entryId = entry_id
        self.wire.send(self.end.peer, frame(self._message, entry))
        reply = frame(self._ack)
        self._used += messages
        if self._used >= _QUEUE // 2:
            reply += self._flow(self._used)
            self._used = 0
        self.wire.send(self.end, reply)

    def _flow(self, permits: int) -> bytes:
        return frame(command("FLOW", consumer_id=self._number, messagePermits=permits))


class Ledger:
    """Written to two bookies, in version 2 of the protocol."""

    def __init__(self, wire: Wire, number: int) -> None:
        self.wire, self.number, self.entries, self._length = wire, number, 0, 0
        self.bookies = [wire.connect((BROKER[0], 50000 + number), (f"10.1.0.{host}", 3181)) for host in (21, 22)]

    def add(self, entries: list[bytes]) -> range:
        """Returns the ids of the entries."""
        ids = range(self.entries, self.entries + len(entries))
        requests = replies = b""
        for entry_id, entry in zip(ids, entries, strict=True):
            self._length += len(entry)
            header = struct.pack(">4q", self.number, entry_id, ids.start - 1, self._length)
            digest = google_crc32c.value(header + entry)
            requests += struct.pack(">IBBH20x32sI", 60 + len(entry), 2, 1, 0, header, digest) + entry
            replies += struct.pack(">IBBHiqq", 24, 2, 1, 0, 0, self.number, entry_id)
        for bookie in self.bookies:
            self.wire.send(bookie, requests)
        for bookie in self.bookies:
            self.wire.send(bookie.peer, replies)
        self.entries = ids.stop
        return ids
