"""Say in a few words what matters in a frame."""

from collections.abc import Iterator

from pcapflow.model.frame import Fields, Frame, value_text
from pcapflow.model.words import count, listing, seconds

# Shorter silences are the pauses of ordinary traffic, and would crowd the lines.
_IDLE_FROM_S = 10
# Of a longer list, the rest is counted. JSON has it all.
_MOST_ITEMS = 6
# Enough of a payload to know it again. `-V` has it all.
_MOST_PAYLOAD = 60
# These are told in full by their resolved fields. Any other command also shows the rest of its own.
_TOLD_IN_FULL = frozenset(("SEND", "SEND_RECEIPT", "MESSAGE", "FLOW", "ADD_ENTRY", "ADD_ENTRY_RESPONSE"))
_ALREADY_TOLD = frozenset(
    (
        *("subType", "resolved_topic_name", "consumer_name", "producer_name", "consumer_id", "producer_id"),
        *("request_id", "sequence_id", "message_id", "message_ids", "last_message_id", "ack_type", "feature_flags"),
        *("error", "error_code", "message", "error_message", "txnid_most_bits", "txnid_least_bits"),
        *("header", "status", "rc", "opcode", "flags", "flag", "ledgerId", "entryId", "masterKey"),
    )
)
_PHRASES = {
    "subscription_type": "{}",
    "codec": "{}",
    "key": "{}",
    "key_text": 'key "{}"',
    "transaction": "transaction {}",
    "delay_ms": "delayed by {:,} ms",
    "encrypted": "encrypted",
    "too_large": "too large to open",
    "replicated_from": "from cluster {}",
    "broker_index": "broker index {}",
    "broker_timestamp": "broker time {}",
    "unacknowledged": "{:,} unacknowledged",
    "redelivery_count": "redelivery {:,}",
    "available_permits": "permits left {:,}",
    "reason": '"{}"',
    "bad_checksum": "BAD CHECKSUM",
    "malformed": "MALFORMED",
}


def frame_words(frame: Frame) -> str:
    """Not yet printable."""
    command, fields = frame.content.command, frame.content.fields
    notes = [*_notes(fields)]
    if command not in _TOLD_IN_FULL and (rest := " ".join(_rest(frame))):
        notes.append(rest)
    return ", ".join(filter(None, (" ".join(_subject(command, fields)), *notes, *_timing(fields))))


def _subject(command: str, fields: Fields) -> Iterator[str]:
    for role in ("consumer", "producer"):
        if f"{role}_id" in fields:
            yield fields.get(f"{role}_name") or f"{role} #{fields[f'{role}_id']}"
    yield from (fields[name] for name in ("topic", "ack_type") if name in fields)
    if command == "SUBSCRIBE" and "subscription" in fields:
        yield f"subscription {fields['subscription']}"
    if "sequence_id" in fields:
        yield f"seq {fields['sequence_id']}"
    if "permits" in fields:
        yield f"+{fields['permits']:,}"
    if "ledger" in fields:
        if command == "SEND_RECEIPT":
            yield _outcome(fields)
        yield _entry(fields)
    if "ids" in fields:
        yield listing(map(_acknowledged, fields["ids"]), _MOST_ITEMS)
    elif command.startswith("REDELIVER") and "consumer_id" in fields:
        yield "all"
    yield from (fields[name] for name in ("status", "error") if name in fields)
    if command in ("SUCCESS", "ERROR") and "request" in fields:
        yield f"for {fields['request']}"


def _outcome(receipt: Fields) -> str:
    if receipt["ledger"] == -1:
        return "NOT STORED, id"
    return "accepted, id" if receipt.get("topic", "").startswith("non-persistent:") else "stored as"


def _entry(fields: Fields) -> str:
    return f"{fields['ledger']}:{fields['entry']}" if "entry" in fields else f"ledger {fields['ledger']}"


def _acknowledged(one: Fields) -> str:
    return _entry(one) + (f" ({one['unacknowledged']:,} of its batch left)" if "unacknowledged" in one else "")


def _notes(fields: Fields) -> Iterator[str]:
    yield from (flag.replace("_", " ") for flag in fields.get("flags", ()))
    if "batch_size" in fields:
        yield f"batch of {fields['batch_size']:,}"
    if "entries" in fields:
        yield count(fields["entries"], "entry", "entries")
    if "chunks" in fields:
        yield f"chunk {fields['chunk'] + 1:,} of {fields['chunks']:,}"
    yield from (phrase.format(fields[name]) for name, phrase in _PHRASES.items() if name in fields)
    if "payloads" in fields:
        starts = (f'"{text[:_MOST_PAYLOAD]}"' + "..." * (len(text) > _MOST_PAYLOAD) for text in fields["payloads"])
        yield f"payload {listing(starts, _MOST_ITEMS)}"
    if "captured" in fields:
        yield f"cut after {fields['captured']:,} of {count(fields['size'], 'byte')}"


def _timing(fields: Fields) -> Iterator[str]:
    if "wait_ms" in fields:
        wait_ms = fields["wait_ms"]
        yield f"{f'{wait_ms:.1f} ms' if wait_ms < 1000 else seconds(wait_ms / 1000)} after {fields['request_packet']}"
    if fields.get("idle_s", 0) >= _IDLE_FROM_S:
        yield f"after {seconds(fields['idle_s'])} idle"


def _rest(frame: Frame) -> Iterator[str]:
    wire = frame.content.wire()
    if frame.protocol == "bookkeeper":
        # Version 3 wraps an operation's fields in a message of their own.
        parts = (v if isinstance(v, dict) and k != "header" else {k: v} for k, v in wire.items())
        wire = {name: value for part in parts for name, value in part.items()}
    for name, value in wire.items():
        # A topic or subscription is told only where it is a name, and not a message of its own.
        is_told = isinstance(value, str) if name in ("topic", "subscription") else name in _ALREADY_TOLD
        if not is_told and value != "":
            yield f"{name}={value_text(value, lambda items: listing(items, _MOST_ITEMS))}"
