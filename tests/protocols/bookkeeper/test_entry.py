import struct

import pytest

from tests.support import bookkeeper as v2
from tests.support import pulsar
from tests.support.bookkeeper_talk import talk


@pytest.mark.parametrize("digest", [0, 4, 8, 20])
def test_an_add_is_tied_to_its_send_behind_any_digest(digest):
    entry = pulsar.entry()
    add = v2.frame(1, v2.MASTER_KEY + struct.pack(">4q", 7, 0, -1, len(entry)) + bytes(digest) + entry)
    checksums = talk((add, v2.added(7, 0))).tables().bookie_requests["checksum"]
    assert list(checksums) == [int.from_bytes(entry[2:6], signed=True)]
