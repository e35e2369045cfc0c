"""The part of a capture that the user asks about. All of it is still read, so that names and pairs stay known."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Selection:
    """With its times and names resolved. What is left unset selects everything."""

    since_ns: int | None = None
    until_ns: int | None = None
    topics: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
