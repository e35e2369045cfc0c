"""Describe Pulsar's frames one by one, naming ids by what their connection said before."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from pcapflow.columns.frames import Frames
from pcapflow.columns.pending import Pending
from pcapflow.columns.tree import parse, tree
from pcapflow.model.frame import Content, Fields, Place
from pcapflow.pulsar.commands import ANSWERS, BODIES, WITH_ENTRY, command_name, full_topic, is_complete, unacknowledged
from pcapflow.pulsar.describe_entry import Entry
from pcapflow.pulsar.entries import layout, source_position, wrong_checksums
from pcapflow.pulsar.pulsar_pb2 import BaseCommand
from pcapflow.pulsar.rows import command_bytes, command_types

# Producers and consumers that are remembered. A broker holds some tens of thousands; churn leaves more behind.
_MAX_SESSIONS = 200_000
_OPENERS = ("PRODUCER", "SUBSCRIBE", "SCALABLE_TOPIC_SUBSCRIBE")
_REPLIES = {*ANSWERS.values(), "ERROR"}
_NAMES = ("producer_id", "consumer_id", "topic", "producer_name", "consumer_name", "subscription")
_COPIED = (*_NAMES, "request_id", "sequence_id", "error", "redelivery_count", "ack_type")
_RENAMED = {name: name for name in _COPIED} | {
    "subType": "subscription_type",
    "error_code": "error",
    "message": "reason",
    "error_message": "reason",
    "messagePermits": "permits",
}


class PulsarDescriber:
    def __init__(self, reveal: bool) -> None:
        self._reveal = reveal
        self._pending = Pending()
        self._sessions: dict[tuple[int, str, int], Fields] = {}
        self._losses: Counter[int] = Counter()

    def describe(self, frames: Frames, places: list[Place]) -> Iterator[Content]:
        types, parts = command_types(frames), layout(frames)
        spares = frames.captured - 8 - frames.wire.u32(frames.start + 4)
        wholes = frames.captured == frames.size
        arrays = (types, frames.side, frames.from_client, spares, wholes, wrong_checksums(frames, parts))
        offsets = (parts.broker_metadata, parts.metadata, parts.payload, parts.end)
        rows = zip(places, command_bytes(frames), *(array.tolist() for array in (*arrays, *offsets)), strict=True)
        for place, data, number, side, from_client, spare, whole, bad_checksum, *where in rows:
            name = command_name(number) if number else "UNKNOWN"
            command = parse(BaseCommand, data) if spare >= 0 else None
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
        fields |= _message_ids(own) | (entry.fields() if entry else {})
        if own.get("ack_set"):
            fields["unacknowledged"] = unacknowledged(own["ack_set"])
        if (key := _session_key(place, fields)) is None:
            return fields
        if name in _OPENERS:
            self._open(key, name, fields)
        session = self._sessions.get(key, {})
        names = {k: v for k, v in session.items() if k in _NAMES}
        if name in ("FLOW", "MESSAGE") and session.get("losses") == self._losses[place.stream]:
            if name == "MESSAGE" and "unacknowledged" not in fields and entry and entry.metadata is None:
                del session["losses"]  # Its cost was cut off.
            else:
                cost = fields.get("unacknowledged", fields.get("batch_size", 1))
                session["available_permits"] += fields["permits"] if name == "FLOW" else -cost
                fields["available_permits"] = session["available_permits"]
        return names | fields

    def _open(self, key: tuple[int, str, int], name: str, fields: Fields) -> None:
        self._sessions.pop(key, None)
        balance = {"available_permits": 0, "losses": self._losses[key[0]]}
        self._sessions[key] = fields | (balance if name == "SUBSCRIBE" else {})
        if len(self._sessions) > _MAX_SESSIONS:
            self._sessions = dict(list(self._sessions.items())[_MAX_SESSIONS // 2 :])

    def lose_count(self, stream: int) -> None:
        """Frames of this connection are missing, so its permit balances are no longer known."""
        self._losses[stream] += 1

    def _pair(self, place: Place, name: str, side: int, from_client: bool, own: Fields, fields: Fields) -> None:
        request = own.get("request_id", -1)
        if name in _REPLIES:
            # An exclusive producer that has to wait is answered twice.
            final = own.get("producer_ready", True)
            asked = self._pending.answer(place, (place.stream, 1 - side, request, name), final=final)
            fields |= asked | fields
            if name == "PRODUCER_SUCCESS" and (key := _session_key(place, fields)) in self._sessions:
                self._sessions[key]["producer_name"] = fields["producer_name"]
        elif name in ANSWERS and (from_client or name == "PING") and (name != "ACK" or "request_id" in own):
            answers = [ANSWERS[name]] if name == "PING" else [ANSWERS[name], "ERROR"]
            about = {k: fields[k] for k in _NAMES if k in fields} | {"request": name}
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


def _session_key(place: Place, fields: Fields) -> tuple[int, str, int] | None:
    return next(((place.stream, kind, fields[kind]) for kind in ("consumer_id", "producer_id") if kind in fields), None)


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
