import base64
import random
import struct
import zlib

import cramjam
import google_crc32c
import pytest

from pcapflow.bookkeeper import bookkeeper_pb2 as bk
from pcapflow.extract.keys import Keys
from pcapflow.extract.pulsar import PulsarCleaner
from pcapflow.extract.storage import clean_bookkeeper, clean_zookeeper
from pcapflow.model.text import key_label
from pcapflow.pulsar import pulsar_pb2 as pb
from pcapflow.pulsar.batches import members
from pcapflow.pulsar.keys import key_hash
from tests.support import bookkeeper, pulsar

PAIRS = [{"key": "canary-name", "value": "canary-value"}]
ENTRY = pulsar.entry(properties=PAIRS, partition_key="canary-key", ordering_key=b"canary-order")


@pytest.fixture
def cleaner():
    return PulsarCleaner(Keys((), ()))


def hashed(key):
    return key_hash(key, None, False)


def v3(message):
    return struct.pack(">I", message.ByteSize()) + message.SerializeToString()


@pytest.mark.parametrize(
    "frame",
    [
        pulsar.command("CONNECT", client_version="v", auth_data=b"canary", original_principal="canary"),
        pulsar.command("PRODUCER", metadata=PAIRS, schema={"name": "canary", "schema_data": b"canary"}),
        pulsar.send(1, ENTRY),
        pulsar.message(1, 2, pulsar.batch(["canary-a", "canary-b"])),
        struct.pack(">II", 18, 14) + b"\x08\x12\x92\x01\x09\xfa\x07\x06canary",  # a field that no schema has
    ],
)
def test_a_pulsar_frame_keeps_its_length_and_no_secret_wherever_it_is_cut(cleaner, frame):
    for captured in range(10, len(frame) + 1):
        clean = cleaner.frame(frame[:captured], len(frame))
        assert len(clean) == captured
        assert b"can" not in clean


def test_entries_in_bookkeeper_match_their_send_and_have_valid_digests(cleaner):
    stored, header = bookkeeper.stored(7, 1, ENTRY), {"version": 3, "operation": 2, "txnId": 1}
    ids = {"ledgerId": 7, "entryId": 1, "body": stored}
    frames = (
        bookkeeper.add(7, 1, ENTRY),
        bookkeeper.frame(2, struct.pack(">iqq", 0, 7, 1) + stored),
        bookkeeper.frame(7, struct.pack(">iqqqI", 0, 7, 1, 9, len(stored)) + stored),
        v3(bk.Request(header=header, addRequest=ids | {"masterKey": bookkeeper.MASTER_KEY})),
        v3(bk.Response(header=header, status=0, readResponse=ids | {"status": 0})),
    )
    sent = cleaner.frame(pulsar.send(1, ENTRY), len(pulsar.send(1, ENTRY)))[-len(ENTRY) :]
    assert google_crc32c.value(sent[6:]).to_bytes(4) == sent[2:6]
    for frame in frames:
        for captured in range(10, len(frame) + 1):
            clean = clean_bookkeeper(frame[:captured], len(frame), True, cleaner.entry)
            assert (len(clean), b"can" in clean) == (captured, False)
        assert clean.endswith(bookkeeper.stored(7, 1, sent))


def test_a_wrong_checksum_stays_wrong(cleaner):
    clean = cleaner.entry(ENTRY[:-1] + b"!", len(ENTRY))
    assert google_crc32c.value(clean[6:]).to_bytes(4) != clean[2:6]


def test_zookeeper_keeps_no_path_and_no_password():
    read = struct.pack(">4I", 20, 5, 4, 7) + b"/canary\0"
    connect = struct.pack(">IIqIqI", 44, 0, 1, 30_000, 9, 16) + b"canary-password!"
    assert clean_zookeeper(read, len(read), True) == read[:17] + bytes(7)
    assert clean_zookeeper(connect, len(connect), True) == connect[:32] + bytes(16)


@pytest.mark.parametrize(
    ("codec", "compress"),
    [
        ("LZ4", lambda data: cramjam.lz4.compress_block(data, store_size=False)),
        ("ZLIB", zlib.compress),
        ("ZSTD", cramjam.zstd.compress),
        ("SNAPPY", cramjam.snappy.compress_raw),
    ],
)
def test_a_compressed_batch_is_rebuilt_at_its_length_with_equal_keys_equal(cleaner, codec, compress):
    for size in range(8, 400, 13):
        rng = random.Random(size)
        plain = b"".join(pulsar.batch_payload([f"canary-{k}"], b"canary" + rng.randbytes(size)) for k in "abac")
        packed = bytes(compress(plain))
        fields = {"compression": codec, "uncompressed_size": len(plain), "num_messages_in_batch": 4}
        entry = pulsar.entry(packed, **fields)
        clean = cleaner.entry(entry, len(entry))
        found = members(pb.MessageMetadata(**fields), clean[-len(packed) :])
        assert len(clean) == len(entry)
        assert [member.partition_key for member, _ in found] == ["00000001", "00000002", "00000001", "00000003"]
        assert not any(b"canary" in body for _, body in found)


def test_different_keys_stay_different_even_when_all_of_a_length_are_used():
    keys = Keys((), ())
    assert len({keys.stand_in(bytes([n])) for n in range(256)}) == 256
    assert base64.b64decode(keys.stand_in(base64.b64encode(b"canary"), encoded=True)) == keys.stand_in(b"canary")


@pytest.mark.parametrize("key", [b"canary" + b"-" * n for n in range(8)])
def test_only_a_key_that_the_finding_names_keeps_its_hash(key):
    named, other = Keys([key_label(hashed(key))], ()).stand_in(key), Keys((), ()).stand_in(key)
    assert hashed(named) == hashed(key) != hashed(other)
    assert (len(named), b"can" in named) == (len(key), False)


def test_a_short_named_key_is_renamed_since_its_hash_would_give_it_away():
    keys = Keys([key_label(hashed(b"acme"))], ())
    new = keys.stand_in(b"acme")
    assert keys.renamed == {key_label(hashed(b"acme")): key_label(hashed(new))}


def test_keys_stay_in_their_sticky_range():
    keys = Keys((), (0, 20_000, 65_536))
    for key in (b"canary-%d" % n for n in range(50)):
        assert (hashed(keys.stand_in(key)) % 65_536 < 20_000) == (hashed(key) % 65_536 < 20_000)
