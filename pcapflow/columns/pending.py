"""Pair requests with replies as they stream by."""

from collections import OrderedDict
from collections.abc import Hashable
from itertools import count

from pcapflow.model.frame import Fields, Place

# In a one-way capture nothing is ever answered. A broker stops reading at 1,000 open SENDs a connection.
MAX_PENDING = 100_000


class Pending:
    """A reply answers the oldest open request with its key. Beyond `MAX_PENDING`, the oldest are forgotten."""

    def __init__(self) -> None:
        self._requests: OrderedDict[int, tuple[tuple[Hashable, ...], Place, Fields]] = OrderedDict()
        self._by_key: dict[Hashable, OrderedDict[int, None]] = {}
        self._numbers = count()

    def ask(self, place: Place, about: Fields, *keys: Hashable) -> None:
        """A reply with any of `keys` will do, and inherits the fields `about`."""
        number, keys = next(self._numbers), tuple(set(keys))
        self._requests[number] = keys, place, about
        for key in keys:
            self._by_key.setdefault(key, OrderedDict())[number] = None
        if len(self._requests) > MAX_PENDING:
            self._close(next(iter(self._requests)))

    def answer(self, place: Place, *keys: Hashable, final: bool = True) -> Fields:
        """The fields that tie a reply to the request with the first of `keys` that is open. Empty if none is."""
        for key in keys:
            if numbers := self._by_key.get(key):
                number = next(iter(numbers))
                _, asked, about = self._requests[number]
                if final:
                    self._close(number)
                return about | {"request_packet": asked.packet, "wait_ms": max(0, place.time_ns - asked.time_ns) / 1e6}
        return {}

    def _close(self, number: int) -> None:
        for key in self._requests.pop(number)[0]:
            del self._by_key[key][number]
            if not self._by_key[key]:
                del self._by_key[key]
