"""Stand-ins for message keys. They are numbered as keys appear, so they tell nothing of a key but its length."""

import base64
import binascii
import bisect
import itertools
import string
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from pcapflow.analysis.dispatch import LAST_SLOT
from pcapflow.model.text import key_label
from pcapflow.pulsar.keys import key_hash

_DIGITS = (string.digits + string.ascii_letters + "-_").encode()
# Few keys shorter than this share a hash, so a stand-in with the same hash could be the key itself.
_SHORTEST_TO_KEEP_HASH = 6
# Enough to land in a sticky range of a hundred slots.
_TRIES = 4096
_WORD = 1 << 32


class Keys:
    def __init__(self, subjects: Collection[str], bounds: Sequence[int]) -> None:
        """A key that `subjects` name keeps its hash. Any other stays between the same `bounds` of sticky ranges."""
        self._subjects, self._bounds = subjects, bounds
        self._known: dict[bytes, bytes] = {b"": b""}
        self._taken: set[bytes] = set()
        self._next: Counter[int] = Counter()
        self.renamed: dict[str, str] = {}  # subjects that could not keep their hash

    def stand_in(self, key: bytes, encoded: bool = False) -> bytes:
        if encoded:
            try:
                if len(text := base64.b64encode(self.stand_in(base64.b64decode(key)))) == len(key):
                    return text
            except binascii.Error:
                pass
        if key not in self._known:
            new = self._known[key] = next(c for c in self._candidates(key) if c not in self._taken)
            self._taken.add(new)
            if (label := key_label(_hash(key))) in self._subjects and _hash(new) != _hash(key):
                self.renamed[label] = key_label(_hash(new))
        return self._known[key]

    def _candidates(self, key: bytes) -> Iterator[bytes]:
        size, wanted = len(key), _hash(key)
        if key_label(wanted) in self._subjects and size >= _SHORTEST_TO_KEEP_HASH:
            forged = (_with_hash(wanted, _numeral(n, size - 4)) for n in range(_TRIES))
            yield from (new for new in forged if new != key and new.isascii() and new.decode().isprintable())
        for _ in range(_TRIES):
            self._next[size] += 1
            if self._range(_hash(new := _numeral(self._next[size], size))) == self._range(wanted):
                yield new
        yield from (n.to_bytes(size) for n in itertools.count())

    def _range(self, hashed: int) -> int:
        return bisect.bisect_right(self._bounds, max(hashed % (LAST_SLOT + 1), 1))


def _hash(key: bytes) -> int:
    return key_hash(key, None, False) or 0


def _numeral(number: int, size: int) -> bytes:
    return bytes(_DIGITS[number >> 6 * place & 63] for place in reversed(range(min(size, 8)))).rjust(size, b"0")


def _with_hash(wanted: int, tail: bytes) -> bytes:
    """Four bytes and `tail`, with that Murmur3 hash: each of its steps is undone, from the last to the first."""

    def rotated(word: int, left: int) -> int:
        return (word << left | word >> 32 - left) % _WORD

    def divided(word: int, factor: int) -> int:
        return word * pow(factor, -1, _WORD) % _WORD

    def scrambled(block: bytes) -> int:
        return rotated(int.from_bytes(block, "little") * 0xCC9E2D51 % _WORD, 15) * 0x1B873593 % _WORD

    state = divided(wanted ^ wanted >> 16, 0xC2B2AE35)
    state = divided(state ^ state >> 13 ^ state >> 26, 0x85EBCA6B)
    whole = len(tail) // 4 * 4
    state ^= state >> 16 ^ len(tail) + 4 ^ scrambled(tail[whole:])
    for block in (*(tail[at : at + 4] for at in reversed(range(0, whole, 4))), b""):
        state = rotated(divided(state - 0xE6546B64, 5), 19) ^ scrambled(block)
    return divided(rotated(divided(state, 0x1B873593), 17), 0xCC9E2D51).to_bytes(4, "little") + tail
