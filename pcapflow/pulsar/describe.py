"""Describe Pulsar's frames one by one, naming ids by what their connection said before."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from pcapflow.columns.frames import Frames
from pcapflow.columns.pending import Pending
from pcapflow.columns.tree import parse, tree
from pcapflow.model.frame import Content, Fields, Place
from pcapflow.model.selection import whole_topic
from pcapflow.pulsar.commands import ANSWERS, BODIES, WITH_ENTRY, command_name, full_topic, is_complete, unacknowledged
from pcapflow.pulsar.describe_entry import Entry
from pcapflow.pulsar.entries import source_position
from pcapflow.pulsar.layout import command_bytes, command_types, has_whole_command, layout, wrong_checksums
from pcapflow.pulsar.pulsar_pb2 import BaseCommand
from pcapflow.pulsar.sessions import SESSION_NAMES, Sessions, names_in

_OPENERS = ("PRODUCER", "SUBSCRIBE", "SCALABLE_TOPIC_SUBSCRIBE")
_REPLIES = {*ANSWERS.values(), "ERROR"}
_COPIED = (*SESSION_NAMES, "request_id", "sequence_id", "error", "redelivery_count", "ack_type")
_RENAMED = {name: name for name in _COPIED} | {
    "subType": "subscription_type",
    "resolved_topic_name": "topic",
    "error_code": "error",
    "message": "reason",
    "error_message": "reason",
    "messagePermits": "permits",
}


class PulsarDescriber:
    def __init__(self, reveal: bool) -> None:
        self._reveal = reveal
        self._pending = Pending()
        self._sessions = Sessions()

    def describe(self, frames: Frames, places: list[Place]) -> Iterator[Content]:
        types, parts = command_types(frames), layout(frames)
        soundness = (has_whole_command(frames), frames.captured == frames.size, wrong_checksums(frames, parts))
        arrays = (types, frames.side, frames.from_client, *soundness)
        offsets = (parts.broker_metadata, parts.metadata, parts.payload, parts.end)
        rows = zip(places, command_bytes(frames), *(array.tolist() for array in (*arrays, *offsets)), strict=True)
        for place, data, number, side, from_client, whole_command, whole, bad_checksum, *where in rows:
            name = command_name(number) if number else "UNKNOWN"
            command = parse(BaseCommand, data) if whole_command else None
            if command is None or number not in BODIES:
                yield Content(name, {"malformed": True} if whole and (command is None or not number) else {})
                continue
            body = getattr(command, BODIES[number])
            entry = Entry.of(frames.wire.data, *where, reveal=self._reveal) if number in WITH_ENTRY else None
            own = tree(body, self._reveal)
            if not is_complete(body):
                yield Content(name, {"malformed": True}, own.copy)
                continue
            fields = self._resolve(place, name, own, entry)
            if name.startswith("SEND"):
                self._pair_send(place, name, own, fields, entry)
            else:
                self._pair(place, name, side, from_client, own, fields)
            if entry is None:
                yield Content(name, fields, own.copy)
                continue
            if bad_checksum:
                fields["bad_checksum"] = True
            if whole and entry.metadata is None:
                fields["malformed"] = True
            yield Content(name, fields, partial(_with_entry, own, entry), entry.members)

    def _resolve(self, place: Place, name: str, own: Fields, entry: Entry | None) -> Fields:
        fields = {_RENAMED[k]: v for k, v in own.items() if k in _RENAMED and not isinstance(v, dict | list)}
        if "topic" in fields:
            fields["topic"] = full_topic(fields["topic"])
        elif segments := own.get("assignment", {}).get("segments"):
            fields["topic"] = whole_topic(segments[0]["segment_topic"])
        fields |= _message_ids(own) | (entry.fields() if entry else {})
        if own.get("txnid_least_bits", -1) >= 0:
            fields["transaction"] = f"{own.get('txnid_most_bits', 0)}:{own['txnid_least_bits']}"
        if own.get("ack_set"):
            fields["unacknowledged"] = unacknowledged(own["ack_set"])
        if name in _OPENERS:
            self._sessions.open(place.stream, fields, permits=0 if name == "SUBSCRIBE" else None)
        if (session := self._sessions.find(place.stream, fields)) is None:
            return fields
        if name in ("FLOW", "MESSAGE"):
            session.add_permits(_permit_change(fields, entry))
            if session.permits is not None:
                fields["available_permits"] = session.permits
        return session.names | fields

    def lose_count(self, stream: int) -> None:
        """Frames of this connection are missing, so its permit balances are no longer known."""
        self._sessions.lose_count(stream)

    def _pair(self, place: Place, name: str, side: int, from_client: bool, own: Fields, fields: Fields) -> None:
        request = own.get("request_id", -1)
        if name in _REPLIES:
            # An exclusive producer that has to wait is answered twice.
            final = own.get("producer_ready", True)
            asked = self._pending.answer(place, (place.stream, 1 - side, request, name), final=final)
            fields |= asked | fields
            if name == "PRODUCER_SUCCESS" and (session := self._sessions.find(place.stream, fields)):
                session.names["producer_name"] = fields["producer_name"]
        elif name in ANSWERS and (from_client or name == "PING") and (name != "ACK" or "request_id" in own):
            answers = [ANSWERS[name]] if name == "PING" else [ANSWERS[name], "ERROR"]
            about = names_in(fields) | {"request": name}
            self._pending.ask(place, about, *((place.stream, side, request, answer) for answer in answers))

    def _pair_send(self, place: Place, name: str, own: Fields, fields: Fields, entry: Entry | None) -> None:
        producer, first = (place.stream, own["producer_id"]), own["sequence_id"]
        if entry:
            # A refusal can name a batch's last sequence id, and a replicator's receipt the entry's id at the source.
            keys: list[Any] = [(producer, first), (producer, "last", first + fields.get("batch_size", 1) - 1)]
            if "replicated_from" in fields:
                keys.append((producer, *source_position(entry.metadata)))
            self._pending.ask(place, {}, *keys)
        elif name == "SEND_ERROR":
            fields |= self._pending.answer(place, (producer, first), (producer, "last", first))
        else:
            source = (producer, first, own.get("highest_sequence_id", 0))
            fields |= self._pending.answer(place, source, (producer, first))


def _permit_change(fields: Fields, entry: Entry | None) -> int | None:
    """What a FLOW grants, or a MESSAGE costs. None if that was cut off."""
    if entry is None:
        return int(fields["permits"])
    cost = fields.get("unacknowledged", None if entry.metadata is None else fields.get("batch_size", 1))
    return None if cost is None else -cost


def _message_ids(own: Fields) -> Fields:
    ids = own.get("message_id") or own.get("message_ids") or own.get("last_message_id") or []
    if isinstance(ids, dict):
        return {"ledger": ids["ledgerId"], "entry": ids["entryId"]}
    listed = [
        {"ledger": one["ledgerId"], "entry": one["entryId"]}
        | ({"unacknowledged": unacknowledged(one["ack_set"])} if "ack_set" in one else {})
        for one in ids
    ]
    return {"ids": listed} if listed else {}


def _with_entry(own: Fields, entry: Entry) -> Fields:
    return own | entry.wire()
