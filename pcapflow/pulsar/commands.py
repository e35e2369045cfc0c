"""The command types, and the names in them."""

from typing import Any

from google.protobuf.message import DecodeError

from pcapflow.pulsar.pulsar_pb2 import BaseCommand

NAMES: dict[int, str] = {number: name for name, number in BaseCommand.Type.items()}
# Each command's body is the field that has the type's own number.
BODIES: dict[int, str] = {number: BaseCommand.DESCRIPTOR.fields_by_number[number].name for number in NAMES}

_EITHER_SIDE = ("PING", "PONG", "CLOSE_PRODUCER", "CLOSE_CONSUMER")
_FROM_SERVER = ("CONNECTED", "SEND_RECEIPT", "MESSAGE", "AUTH_CHALLENGE", "ACTIVE_CONSUMER_CHANGE")
_SERVER_ENDINGS = ("RESPONSE", "SUCCESS", "ERROR", "UPDATE", "MIGRATED", "END_OF_TOPIC")


def command_name(number: int) -> str:
    return NAMES.get(number) or f"UNKNOWN_{number}"


def sent_by_client(number: int) -> bool | None:
    name = NAMES.get(number)
    if name is None or name in _EITHER_SIDE:
        return None
    return name == "AUTH_RESPONSE" or not (name in _FROM_SERVER or name.endswith(_SERVER_ENDINGS))


def parse(message: Any, data: bytes) -> Any:
    """The message, or None if the bytes are not one."""
    try:
        return message.FromString(data)
    except DecodeError:
        return None


def full_topic(name: str) -> str:
    """The Java client sends a topic as the application wrote it."""
    if "://" in name:
        return name
    return f"persistent://{name}" if "/" in name else f"persistent://public/default/{name}"


def unacknowledged(ack_set: Any) -> int:
    return sum((word & 0xFFFFFFFFFFFFFFFF).bit_count() for word in ack_set)
