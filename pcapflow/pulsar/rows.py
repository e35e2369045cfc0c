"""Turn a block of Pulsar frames into rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pcapflow.columns.frames import Frames, Sink
from pcapflow.columns.merged import Merged, or_else
from pcapflow.columns.rows import NULL
from pcapflow.columns.tree import parse, signed
from pcapflow.columns.wire import Array, mix
from pcapflow.model import pulsar_tables as tables
from pcapflow.model.pulsar_tables import AckKind, Codec
from pcapflow.model.schema import Flaw
from pcapflow.pulsar.commands import BODIES, command_name, is_complete, transaction_id, unacknowledged
from pcapflow.pulsar.control import command_columns
from pcapflow.pulsar.entries import Entries, read_entries, source_position
from pcapflow.pulsar.layout import command_bytes, command_types, has_whole_command
from pcapflow.pulsar.pulsar_pb2 import BaseCommand, CommandSubscribe, MessageMetadata
from pcapflow.pulsar.sampling import BatchSampler


class _Frequent:
    """A command that is parsed merged. Its columns are named after the last part of their paths."""

    def __init__(self, number: int, required: list[str], optional: list[str]) -> None:
        self.number, self._required = number, [path.rpartition(".")[2] for path in required]
        self._merged = Merged(BaseCommand, *(f"{BODIES[number]}.{path}" for path in required + optional))

    def read(self, frames: Frames, sink: Sink) -> tuple[Frames, dict[str, Array]]:
        found, parsed = self._merged.parse(command_bytes(frames))
        columns = {path.rpartition(".")[2]: column for path, column in found.items()}
        complete = np.logical_and.reduce([columns[name] != NULL for name in self._required])
        sink.flaw(frames, ~parsed, Flaw.UNPARSABLE, command_name(self.number))
        sink.flaw(frames, parsed & ~complete, Flaw.MISSING_FIELD, command_name(self.number))
        return frames.take(complete), {name: column[complete] for name, column in columns.items()}


_ID = ["message_id.ledgerId", "message_id.entryId"]
_SEND = _Frequent(
    BaseCommand.SEND, ["producer_id", "sequence_id"], ["num_messages", "txnid_most_bits", "txnid_least_bits"]
)
_RECEIPT = _Frequent(BaseCommand.SEND_RECEIPT, ["producer_id", "sequence_id"], ["highest_sequence_id", *_ID])
_MESSAGE = _Frequent(BaseCommand.MESSAGE, ["consumer_id", *_ID], ["redelivery_count", "ack_set"])
_FLOW = _Frequent(BaseCommand.FLOW, ["consumer_id", "messagePermits"], [])


_MINUS_ONE = 2**64 - 1  # as an unsigned field holds it


def _acknowledged(number: int, body: Any) -> tuple[int, list[tuple[int, int, int]]]:
    """The `AckKind`, and for each id its ledger, its entry, and how many of its batch stay unacknowledged."""
    if number == BaseCommand.ACK:
        kind, ids = body.ack_type, body.message_id
    elif body.message_ids:
        kind, ids = AckKind.REDELIVER, body.message_ids
    else:
        return AckKind.REDELIVER_ALL, [(_MINUS_ONE, _MINUS_ONE, 0)]
    return kind, [(one.ledgerId, one.entryId, unacknowledged(one.ack_set) if one.ack_set else 0) for one in ids]


def _signed_columns(triples: list[tuple[int, ...]]) -> Array:
    return np.array(triples, np.uint64).reshape(-1, 3).view(np.int64).T


class PulsarRows:
    SCHEMAS = (
        tables.SENDS,
        tables.REPLICATED,
        tables.RECEIPTS,
        tables.DELIVERIES,
        tables.BATCH_KEYS,
        tables.FLOWS,
        tables.ACKS,
        tables.HASH_RANGES,
        tables.COMMANDS,
    )

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._sampler = BatchSampler(sink)

    def add(self, frames: Frames) -> None:
        types = command_types(frames)
        for number, count in enumerate(np.bincount(types).tolist()):
            if number and count:
                self._sink.counts["pulsar", command_name(number)] += count
        self._sink.flaw(frames, (types == 0) & (frames.captured == frames.size), Flaw.UNPARSABLE, None)
        types[~has_whole_command(frames)] = 0

        frequent = {_SEND: self._sends, _RECEIPT: self._receipts, _MESSAGE: self._deliveries, _FLOW: self._flows}
        acks = np.isin(types, (BaseCommand.ACK, BaseCommand.REDELIVER_UNACKNOWLEDGED_MESSAGES))
        rest = np.isin(types, list(BODIES.keys() - {command.number for command in frequent})) & ~acks
        if rest.any():
            self._control(frames.take(rest), types[rest])
        if acks.any():
            self._acks(frames.take(acks), types[acks])
        for command, add in frequent.items():
            if (rows := types == command.number).any():
                add(*command.read(frames.take(rows), self._sink))

    def _bodies(self, frames: Frames, types: Array) -> Iterator[tuple[int, int, Any]]:
        """Row, type and body of each frame that parses whole."""
        for row, (number, data) in enumerate(zip(types.tolist(), command_bytes(frames), strict=True)):
            command = parse(BaseCommand, data)
            body = None if command is None else getattr(command, BODIES[number])
            if body is not None and is_complete(body):
                yield row, number, body
            else:
                kind = Flaw.UNPARSABLE if body is None else Flaw.MISSING_FIELD
                self._sink.flaw(frames.take(np.array([row])), np.ones(1, bool), kind, command_name(number))

    def _control(self, frames: Frames, types: Array) -> None:
        kept = []
        for row, number, body in self._bodies(frames, types):
            where = frames.where_is(row)
            self._sink.rows(tables.COMMANDS).add(
                **where, from_client=frames.side.item(row), command=command_name(number), **command_columns(body)
            )
            kept.append(row)
            if number == BaseCommand.SUBSCRIBE:
                self._subscribe(where, body)
        self._sink.await_tcp_ack(tables.COMMANDS, frames.take(np.array(kept, np.int64)))

    def _subscribe(self, where: dict[str, int], body: Any) -> None:
        consumer = signed(body.consumer_id)
        if body.subType == CommandSubscribe.Key_Shared:
            self._sampler.not_keyed.discard((where["stream"], consumer))
        else:
            self._sampler.not_keyed.add((where["stream"], consumer))
        for span in () if body.keySharedMeta.entryBucketDispatch else body.keySharedMeta.hashRanges:
            self._sink.rows(tables.HASH_RANGES).add(**where, consumer_id=consumer, start=span.start, end=span.end)

    def _acks(self, frames: Frames, types: Array) -> None:
        commands: list[tuple[int, ...]] = []
        ids: list[tuple[int, ...]] = []
        counts = []
        for row, number, body in self._bodies(frames, types):
            kind, named = _acknowledged(number, body)
            commands.append((row, body.consumer_id, kind))
            counts.append(len(named))
            ids += named
        rows, consumer, kinds = np.repeat(_signed_columns(commands), np.array(counts, np.int64), axis=1)
        ledger, entry, remaining = _signed_columns(ids)
        where = {name: column[rows] for name, column in frames.where().items()}
        self._sink.rows(tables.ACKS).extend(
            **where, consumer_id=consumer, kind=kinds, ledger=ledger, entry=entry, remaining=remaining
        )

    def _entries(self, frames: Frames, command: str) -> Entries:
        entries = read_entries(frames)
        for kind, wrong in entries.flaws.items():
            self._sink.flaw(frames, wrong, kind, command)
        return entries

    def _sends(self, frames: Frames, found: dict[str, Array]) -> None:
        entries, rows = self._entries(frames, "SEND"), self._sink.rows(tables.SENDS)
        self._replicated(frames, entries, len(rows))
        codec = or_else(entries.metadata["compression"], Codec.NONE)
        entries.columns["messages"] = or_else(entries.columns["messages"], or_else(found["num_messages"], 1))
        transactional = found["txnid_least_bits"] != NULL
        transaction = transaction_id(or_else(found["txnid_most_bits"], 0), found["txnid_least_bits"])
        rows.extend(
            **frames.where(),
            **entries.columns,
            producer_id=found["producer_id"],
            sequence_id=found["sequence_id"],
            codec=np.where((entries.slots != NULL) & (codec >= 0) & (codec <= max(Codec)), codec, -1),
            transactional=transactional,
            transaction=np.where(transactional, transaction, NULL),
        )
        self._sink.await_tcp_ack(tables.SENDS, frames)

    def _replicated(self, frames: Frames, entries: Entries, first_row: int) -> None:
        clusters, parts = entries.metadata["replicated_from"], entries.parts
        if clusters.count(None) == len(clusters):
            return
        for row, cluster in enumerate(clusters):
            if cluster is not None:
                metadata = parse(MessageMetadata, frames.wire.data[parts.metadata[row] : parts.payload[row]])
                ledger, entry = source_position(metadata)
                self._sink.rows(tables.REPLICATED).add(
                    **frames.where_is(row), send=first_row + row, cluster=cluster, ledger=ledger, entry=entry
                )

    def _receipts(self, frames: Frames, found: dict[str, Array]) -> None:
        self._sink.rows(tables.RECEIPTS).extend(
            **frames.where(),
            producer_id=found["producer_id"],
            sequence_id=found["sequence_id"],
            highest_sequence_id=or_else(found["highest_sequence_id"], 0),
            ledger=or_else(found["ledgerId"], -1),
            entry=or_else(found["entryId"], -1),
        )

    def _deliveries(self, frames: Frames, found: dict[str, Array]) -> None:
        entries, rows = self._entries(frames, "MESSAGE"), self._sink.rows(tables.DELIVERIES)
        self._sampler.sample(frames, entries, found["consumer_id"], mix(found["ledgerId"], found["entryId"]), len(rows))
        permits = entries.slots.copy()
        partly_acked = np.flatnonzero(found["ack_set"] != NULL)
        for row, data in zip(partly_acked.tolist(), command_bytes(frames.take(partly_acked)), strict=True):
            if (command := parse(BaseCommand, data)) is not None:
                permits[row] = entries.columns["messages"][row] = unacknowledged(command.message.ack_set)
        rows.extend(
            **frames.where(),
            **entries.columns,
            consumer_id=found["consumer_id"],
            ledger=found["ledgerId"],
            entry=found["entryId"],
            sequence_id=entries.metadata["sequence_id"],
            permits=permits,
            redelivery_count=or_else(found["redelivery_count"], 0),
        )

    def _flows(self, frames: Frames, found: dict[str, Array]) -> None:
        permits = found["messagePermits"] & 0xFFFFFFFF
        self._sink.rows(tables.FLOWS).extend(**frames.where(), consumer_id=found["consumer_id"], permits=permits)
