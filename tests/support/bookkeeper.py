"""BookKeeper frames of version 2."""

import struct

import google_crc32c
import pytest

from tests.support import pulsar

MASTER_KEY = b"canary-master-key-20"


def frame(opcode, body, flags=0):
    return struct.pack(">IBBH", 4 + len(body), 2, opcode, flags) + body


def stored(ledger, entry, payload=None):
    payload = pulsar.entry(sequence_id=entry) if payload is None else payload
    header = struct.pack(">4q", ledger, entry, entry - 1, len(payload) * (entry + 1))
    return header + struct.pack(">I", google_crc32c.value(header + payload)) + payload


def add(ledger, entry, payload=None, flags=0):
    return frame(1, MASTER_KEY + stored(ledger, entry, payload), flags)


def added(ledger, entry, result=0):
    return frame(1, struct.pack(">iqq", result, ledger, entry))


def read(ledger, entry, flags=0):
    return frame(2, struct.pack(">qq", ledger, entry) + MASTER_KEY * (flags & 1), flags)


def read_reply(ledger, entry, result=0):
    return frame(2, struct.pack(">iqq", result, ledger, entry) + (b"" if result else stored(ledger, max(entry, 0))))


def batch_read(ledger, entry, flags=0, most=10, request=1):
    return frame(7, struct.pack(">qqqiq", ledger, entry, request, most, 2**20) + MASTER_KEY * (flags & 1), flags)


def batch_reply(ledger, entry, result=0, entries=10, request=1):
    held = [] if result else [stored(ledger, entry + n) for n in range(entries)]
    sized = b"".join(struct.pack(">i", len(one)) + one for one in held)
    return frame(7, struct.pack(">iqqq", result, ledger, entry, request) + sized)


both_reads = pytest.mark.parametrize(("read", "read_reply"), [(read, read_reply), (batch_read, batch_reply)])
