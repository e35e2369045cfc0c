import struct

import pytest

from pcapflow.protocols.bookkeeper import bookkeeper_pb2 as pb
from tests.support import bookkeeper as v2
from tests.support.bookkeeper_talk import assert_no_secrets, talk
from tests.support.frames import contents, lines


@pytest.mark.parametrize("handshake", [True, False])
def test_a_v2_add_byte_for_byte(handshake):
    add = """0000003e 02010000 850bf1071c5e3d8c24235676f8816ae0cbe2f14f
        0000000000000007 0000000000000000 ffffffffffffffff 0000000000000002 b2b234ee 6869"""
    reply = "00000018 02010000 00000000 0000000000000007 0000000000000000"
    network = talk((bytes.fromhex(add), bytes.fromhex(reply)), handshake=handshake)
    assert lines(network) == ["ADD_ENTRY 7:0", f"ADD_ENTRY_RESPONSE 7:0 EOK, 0.4 ms after {4 if handshake else 1}"]
    assert contents(network)[0].wire() == {
        "opcode": 1,
        "flags": 0,
        "masterKey": "<credential>",
        "ledgerId": 7,
        "entryId": 0,
        "lac": -1,
        "ledgerLength": 2,
        "body": "<payload, 38 bytes>",
    }
    assert list(network.tables().connections["server"]) == ["10.1.0.21:50000"]


def test_v2_fencing_and_recovery():
    network = talk((v2.read(7, -1, flags=1), v2.read_reply(7, -1, 2)), (v2.add(7, 3, flags=6), v2.added(7, 3)))
    assert lines(network)[:3] == [
        "READ_ENTRY 7:-1, fence",
        "READ_ENTRY_RESPONSE 7:-1 ENOENTRY, 0.4 ms after 4",
        "ADD_ENTRY 7:3, recovery, high priority",
    ]
    assert list(network.tables().bookie_requests["flags"]) == [1, 6]
    assert_no_secrets(network)


def test_batch_reads_pair_by_request_id():
    first, second = (v2.frame(7, struct.pack(">qqqiq", 7, 0, number, 10, 4096)) for number in (1, 2))
    entry = v2.stored(7, 0)
    reply = v2.frame(7, struct.pack(">iqqqi", 0, 7, 0, 2, len(entry)) + entry)
    network = talk((first, b""), (second, reply))
    assert lines(network)[1] == "BATCH_READ_ENTRY 7:0, requestId=2 maxCount=10 maxBytes=4096"
    assert contents(network)[2].fields["request_packet"] == 7
    assert_no_secrets(network)


def test_a_batch_read_and_its_reply_count_their_entries():
    network = talk(
        (v2.batch_read(7, 0, flags=5, most=0), v2.batch_reply(7, 0, entries=3)),
        (v2.batch_read(7, 3), v2.batch_reply(7, 3, result=101)),
        (v2.add(7, 9), v2.added(7, 9)),
    )
    t, cut = network.tables(), network.tables(snap=200)
    assert t.bookie_requests["entries"].fillna(-1).tolist() == [-1, 10, -1]
    assert t.bookie_replies["entries"].fillna(-1).tolist() == [3, 0, -1]
    assert cut.bookie_replies["entries"].fillna(-1).tolist() == [-1, 0, -1]
    assert lines(network)[1].startswith("BATCH_READ_ENTRY_RESPONSE 7:0 EOK, 3 entries, ")
    assert_no_secrets(network)


@pytest.mark.parametrize("captured", [28, 32, 35, 36, 44])
def test_a_batch_read_pairs_wherever_it_is_cut_behind_its_ids(captured):
    network = talk((v2.batch_read(7, 0), v2.batch_reply(7, 0)))
    assert network.load(snap=54 + captured).bookies["unanswered"].tolist() == [0]


def test_v2_auth_hides_its_payload():
    auth = v2.frame(3, pb.AuthMessage(authPluginName="sasl", payload=b"canary").SerializeToString())
    assert lines(talk((auth, auth)))[1] == "AUTH_RESPONSE EOK, authPluginName=sasl payload=<credential>, 0.4 ms after 4"


def test_frames_cut_before_their_ids_are_not_paired_by_chance():
    network = talk((v2.add(7, 0), b""), (v2.add(7, 1), v2.added(7, 1)))
    assert lines(network, snap=54 + 20)[-1] == "ADD_ENTRY_RESPONSE EOK, cut after 20 of 28 bytes"
