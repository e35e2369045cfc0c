import zlib
from collections import Counter

import cramjam
import pytest

from pcapflow.protocols.pulsar import batches
from pcapflow.protocols.pulsar import pulsar_pb2 as pb
from tests.support import pulsar
from tests.support.frames import contents, described
from tests.support.network import Network
from tests.support.recordings import CAPTURES


def java_zlib(data):
    stream = zlib.compressobj()
    return stream.compress(data) + stream.flush(zlib.Z_SYNC_FLUSH)


CODECS = [
    ("NONE", bytes),
    ("LZ4", lambda data: bytes(cramjam.lz4.compress_block(data, store_size=False))),
    ("ZLIB", zlib.compress),
    ("ZLIB", java_zlib),
    ("ZSTD", lambda data: bytes(cramjam.zstd.compress(data))),
    ("SNAPPY", lambda data: bytes(cramjam.snappy.compress_raw(data))),
]
PLAIN = pulsar.batch_payload(["key1", "key2", "key1"])


def delivered(*entries):
    network = Network()
    connection = pulsar.connect(network, "10.1.0.100")
    pulsar.subscribe(connection, "worker", "Key_Shared")
    connection.server.send(*(pulsar.message(1, number, entry) for number, entry in enumerate(entries)))
    return network


def batch(codec, payload, size=None, members=3, **fields):
    size = len(PLAIN) if size is None else size
    return pulsar.entry(payload, compression=codec, uncompressed_size=size, num_messages_in_batch=members, **fields)


@pytest.mark.parametrize(("codec", "compress"), CODECS)
def test_each_codec_gives_the_members_keys(codec, compress):
    network = delivered(batch(codec, compress(PLAIN)))
    keys = network.tables().batch_keys
    assert dict(zip(keys["key_hash"], keys["messages"], strict=True)) == {462881061: 2, 1936800180: 1}
    (message,) = contents(network, "MESSAGE")
    assert [member["key"] for member in message.members()] == ["key#1b970125", "key#737139b4", "key#1b970125"]
    assert "key1" not in str(message.members())


@pytest.mark.parametrize(("codec", "compress"), CODECS)
def test_a_batch_that_does_not_add_up_is_a_flaw(codec, compress):
    whole = compress(PLAIN)
    network = delivered(
        batch(codec, whole[: len(whole) // 2]), batch(codec, whole, members=4), batch(codec, b"\xff" * 9)
    )
    assert list(network.tables().flaws["kind"]) == ["BATCH"] * 3
    assert [message.members() for message in contents(network, "MESSAGE")] == [[], [], []]


@pytest.mark.parametrize(("codec", "compress"), CODECS[1:])
@pytest.mark.parametrize("claimed", [0, 100])
def test_a_bomb_stops_at_the_size_it_claims(codec, compress, claimed):
    with pytest.raises(batches.BadPayload):
        batches.decompress(pb.MessageMetadata(compression=codec, uncompressed_size=claimed), compress(bytes(1 << 20)))


def test_batches_that_cannot_be_opened_are_no_flaw():
    network = delivered(
        batch("ZSTD", b"x", size=2**32 - 1),
        batch("NONE", b"x", members=2**31 - 1),
        batch("NONE", b"x", encryption_keys=[{"key": "canary", "value": b"canary"}], encryption_param=b"canary"),
    )
    t = network.tables()
    assert (len(t.deliveries), len(t.flaws), len(t.batch_keys)) == (3, 0, 0)
    assert "canary" not in str([message.wire() for message in contents(network, "MESSAGE")])


def test_a_newer_codec_is_not_taken_for_none():
    assert not batches.can_open(pb.MessageMetadata.FromString(b"\x40\x09"))


def test_many_bombs_cost_no_more_than_a_few():
    size = 40 << 20
    bomb = batch("ZSTD", bytes(cramjam.zstd.compress(bytes(size))), size)
    t = delivered(*[bomb] * 50).tables()
    # Each one that is opened proves to hold no members.
    assert (len(t.deliveries), list(t.flaws["kind"])) == (50, ["BATCH"])


@pytest.mark.parametrize(
    ("name", "codecs"), [("healthy-mixed", {"LZ4", "ZLIB", "SNAPPY"}), ("mixed-key-batches-zstd", {"ZSTD"})]
)
def test_real_clients_batches_open(name, codecs):
    opened = Counter()
    for frame in described((CAPTURES / f"{name}.pcap.zst").read_bytes()):
        fields = frame.content.fields
        assert not fields.keys() & {"bad_checksum", "malformed"}
        if frame.content.command == "SEND" and "batch_size" in fields:
            assert len(frame.content.members()) == fields["batch_size"]
            opened[fields.get("codec")] += 1
    assert opened.keys() >= codecs
