"""Describe what follows the command in a SEND or a MESSAGE."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pcapflow.columns.tree import parse, tree
from pcapflow.model.frame import Fields
from pcapflow.model.pulsar_tables import Codec
from pcapflow.model.secrets import secret_text
from pcapflow.model.text import key_label, wire_text
from pcapflow.pulsar.batches import BadPayload, can_open, decompress, is_too_large, members
from pcapflow.pulsar.keys import key_of
from pcapflow.pulsar.pulsar_pb2 import BrokerEntryMetadata, MessageMetadata


@dataclass(slots=True)
class Entry:
    broker_metadata: Any  # each of these two is None where it is absent, cut or damaged
    metadata: Any
    payload: memoryview
    reveal: bool

    @classmethod
    def of(cls, data: bytes, stamp: int, metadata: int, payload: int, end: int, *, reveal: bool) -> "Entry":
        """From the offsets of a `Layout`."""
        stamp_end = stamp + int.from_bytes(data[stamp - 4 : stamp]) if stamp > 0 else end + 1
        return cls(
            parse(BrokerEntryMetadata, data[stamp:stamp_end]) if stamp_end <= end else None,
            parse(MessageMetadata, data[metadata:payload]) if payload <= end else None,
            memoryview(data)[payload:end],
            reveal,
        )

    def fields(self) -> Fields:
        found: Fields = {}
        if self.broker_metadata is not None:
            found |= {f"broker_{k.removeprefix('broker_')}": v for k, v in tree(self.broker_metadata).items()}
        if (metadata := self.metadata) is None:
            return found
        if metadata.HasField("num_messages_in_batch"):
            found["batch_size"] = metadata.num_messages_in_batch
        if metadata.compression:
            found["codec"] = Codec(metadata.compression).name
        if metadata.num_chunks_from_msg > 1:
            found |= {"chunk": metadata.chunk_id, "chunks": metadata.num_chunks_from_msg}
        if metadata.HasField("txnid_least_bits"):
            found["transaction"] = f"{metadata.txnid_most_bits}:{metadata.txnid_least_bits}"
        if metadata.deliver_at_time > 0:
            found["delay_ms"] = metadata.deliver_at_time - metadata.publish_time
        if metadata.encryption_keys:
            found["encrypted"] = True
        if is_too_large(metadata):
            found["too_large"] = True
        if metadata.replicated_from:
            found["replicated_from"] = wire_text(metadata.replicated_from)
        if self.reveal:
            messages = self.members() or [self._payload(self._plain())]
            found["payloads"] = [message["payload"] for message in messages]
        return found | self._key(metadata)

    def wire(self) -> Fields:
        parts = {"broker_entry_metadata": self.broker_metadata, "message_metadata": self.metadata}
        found: Fields = {name: tree(part, self.reveal) for name, part in parts.items() if part is not None}
        return found if self.metadata is None else found | self._payload(self._plain())

    def members(self) -> list[Fields]:
        if self.metadata is None or not self.metadata.HasField("num_messages_in_batch") or not can_open(self.metadata):
            return []
        try:
            found = members(self.metadata, bytes(self.payload))
        except BadPayload:
            return []
        return [tree(member, self.reveal) | self._key(member) | self._payload(payload) for member, payload in found]

    def _plain(self) -> bytes | memoryview:
        """The payload, decompressed if it is to be shown. A chunk cannot be decompressed on its own."""
        if self.reveal and can_open(self.metadata):
            with suppress(BadPayload):
                return decompress(self.metadata, bytes(self.payload))
        return self.payload

    def _key(self, metadata: Any) -> Fields:
        if (key := key_of(metadata)) is None:
            return {}
        text = {"key_text": wire_text(metadata.ordering_key or metadata.partition_key)} if self.reveal else {}
        return {"key": key_label(key)} | text

    def _payload(self, payload: bytes | memoryview) -> Fields:
        return {"payload": secret_text("", "payload", payload, self.reveal)}
