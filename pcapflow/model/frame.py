"""One frame, described. It holds no secret unless asked to. Its text is the wire's: make it printable to print it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

Fields = dict[str, Any]


class Place(NamedTuple):
    """The packet that completed a frame."""

    file: str
    packet: int
    serial: int
    time_ns: int
    stream: int
    start_ns: int = 0  # the time of the capture's first packet


@dataclass(slots=True)
class Content:
    """What a decoder makes of a frame."""

    command: str
    fields: Fields  # flat, with ids resolved by what came before; one that is unknown or does not apply is left out
    wire: Callable[[], Fields] = dict  # the frame's own fields, nested, under the schema's names
    members: Callable[[], list[Fields]] = list  # the messages of a batch, if it can be opened


@dataclass(slots=True)
class Frame:
    place: Place
    source: tuple[str, int]
    target: tuple[str, int]
    protocol: str
    content: Content


def value_text(value: Any, join: Callable[[Iterable[str]], str] = ", ".join) -> str:
    """A field's value, on one line. `join` puts the items of a list together."""
    if isinstance(value, dict):
        return "{" + " ".join(f"{name}={value_text(inner, join)}" for name, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{join(value_text(item, join) for item in value)}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
