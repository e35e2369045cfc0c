import json
import struct

import pytest

from pcapflow.bookkeeper import bookkeeper_pb2 as pb
from tests.support import bookkeeper as v2
from tests.support import pulsar
from tests.support.frames import commands, contents, lines
from tests.support.network import Network


def talk(*exchanges, handshake=True):
    network = Network()
    connection = network.connect("10.1.0.10", "10.1.0.21:50000", handshake=handshake)
    for request, reply in exchanges:
        connection.exchange(request, reply)
    return network


def v3(kind, operation, txn=1, priority=None, **fields):
    header = {"version": "VERSION_THREE", "operation": operation, "txnId": txn, "priority": priority}
    data = kind(header=header, **fields).SerializeToString()
    return struct.pack(">I", len(data)) + data


def assert_no_secrets(network):
    shown = json.dumps([lines(network), [(c.fields, c.wire()) for c in contents(network)]])
    assert "canary" not in shown
    assert b"canary".hex() not in shown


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


def test_v3_frames_byte_for_byte():
    read = bytes.fromhex("00000018 0a06 0803 1001 1805 a2060d 0807 10ffffffffffffffffff01")
    added = bytes.fromhex("00000013 0a06 0803 1002 1801 1000 aa0606 0800 1001 1800")
    assert lines(talk((read, added))) == ["READ_ENTRY 7:-1", "ADD_ENTRY_RESPONSE 1:0 EOK"]


def test_v2_fencing_and_recovery():
    network = talk((v2.read(7, -1, flags=1), v2.read_reply(7, -1, 2)), (v2.add(7, 3, flags=6), v2.added(7, 3)))
    assert lines(network)[:3] == [
        "READ_ENTRY 7:-1, fence",
        "READ_ENTRY_RESPONSE 7:-1 ENOENTRY, 0.4 ms after 4",
        "ADD_ENTRY 7:3, recovery, high priority",
    ]
    assert list(network.tables().bookie_requests["flags"]) == [1, 6]
    assert_no_secrets(network)


def test_both_versions_give_errors_the_same_names():
    names = "ENOLEDGER ENOENTRY EBADREQ EIO EUA EBADVERSION EFENCED EREADONLY ETOOMANYREQUESTS EUNKNOWNLEDGERSTATE"
    old = talk(*((v2.add(7, 0), v2.added(7, 0, code)) for code in (1, 2, *range(100, 108), -5)))
    request = v3(pb.Request, "FORCE_LEDGER", forceLedgerRequest={"ledgerId": 7})
    new = talk(*((request, v3(pb.Response, "FORCE_LEDGER", status=code)) for code in (402, 403, 404, *range(501, 508))))
    assert list(old.tables().bookie_replies["status"]) == [*names.split(), "UNKNOWN"]
    assert list(new.tables().bookie_replies["status"]) == names.split()


def test_batch_reads_pair_by_request_id():
    first, second = (v2.frame(7, struct.pack(">qqqiq", 7, 0, number, 10, 4096)) for number in (1, 2))
    entry = v2.stored(7, 0)
    reply = v2.frame(7, struct.pack(">iqqqi", 0, 7, 0, 2, len(entry)) + entry)
    network = talk((first, b""), (second, reply))
    assert lines(network)[1] == "BATCH_READ_ENTRY 7:0, requestId=2 maxCount=10 maxBytes=4096"
    assert contents(network)[2].fields["request_packet"] == 7
    assert_no_secrets(network)


def test_v2_auth_hides_its_payload():
    auth = v2.frame(3, pb.AuthMessage(authPluginName="sasl", payload=b"canary").SerializeToString())
    assert lines(talk((auth, auth)))[1] == "AUTH_RESPONSE EOK, authPluginName=sasl payload=<credential>, 0.4 ms after 4"


IDS, KEYED = {"ledgerId": 7, "entryId": 3}, {"ledgerId": 7, "masterKey": b"canary", "body": b"canary"}
AUTH, OK = {"authPluginName": "sasl", "payload": b"canary"}, {"status": "EOK", "ledgerId": 7}


@pytest.mark.parametrize(
    ("operation", "part", "request_fields", "reply_fields", "words"),
    [
        ("ADD_ENTRY", "add", IDS | KEYED | {"flag": "RECOVERY_ADD"}, IDS | OK, "7:3, recovery"),
        ("READ_ENTRY", "read", IDS | {"flag": 1, "masterKey": b"canary"}, IDS | OK | {"body": b"canary"}, "7:3, fence"),
        ("READ_ENTRY", "read", IDS | {"timeOut": 500}, IDS | OK, "7:3, long poll, timeOut=500"),
        ("AUTH", "auth", AUTH, AUTH, "authPluginName=sasl payload=<credential>"),
        ("WRITE_LAC", "writeLac", KEYED | {"lac": 2}, OK, "ledger 7, lac=2 body=<payload, 6 bytes>"),
        ("READ_LAC", "readLac", {"ledgerId": 7}, OK | {"lacBody": b"canary", "lastEntryBody": b"canary"}, "ledger 7"),
        ("GET_BOOKIE_INFO", "getBookieInfo", {"requested": 3}, {"status": 0, "freeDiskSpace": 9}, "requested=3"),
        ("START_TLS", "startTLS", {}, {}, ""),
        ("FORCE_LEDGER", "forceLedger", {"ledgerId": 7}, OK, "ledger 7"),
        ("GET_LIST_OF_ENTRIES_OF_LEDGER", "getListOfEntriesOfLedger", {"ledgerId": 7}, OK, "ledger 7"),
    ],
)
def test_each_v3_operation(operation, part, request_fields, reply_fields, words):
    context = [{"key": "canary", "value": "canary"}]
    network = talk(
        (
            v3(pb.Request, operation, requestContext=context, **{f"{part}Request": request_fields}),
            v3(pb.Response, operation, status="EOK", **{f"{part}Response": reply_fields}),
        )
    )
    asked, answered = lines(network)
    assert asked.removesuffix("requestContext=<properties, 1 item>").strip(", ") == f"{operation} {words}".strip()
    assert answered.startswith(f"{operation}_RESPONSE")
    assert answered.endswith("0.4 ms after 4")
    assert network.tables().frame_counts["bookkeeper"] == {operation: 1, f"{operation}_RESPONSE": 1}
    assert_no_secrets(network)


def test_the_upgrade_to_tls_is_no_flaw():
    record = bytes.fromhex("160303 0020") + bytes(32)
    start = v3(pb.Request, "START_TLS", startTLSRequest={}), v3(pb.Response, "START_TLS", status=0, startTLSResponse={})
    network = talk(start, (record, record), (b"\x17" + record[1:], b"\x17" + record[1:]))
    t = network.tables()
    assert commands(network) == ["START_TLS", "START_TLS_RESPONSE"]
    assert (list(t.connections["protocol"]), len(t.flaws), t.connections["skipped_bytes"].sum()) == (["tls"], 0, 0)


@pytest.mark.parametrize("digest", [0, 4, 8, 20])
def test_an_add_is_tied_to_its_send_behind_any_digest(digest):
    entry = pulsar.entry()
    add = v2.frame(1, v2.MASTER_KEY + struct.pack(">4q", 7, 0, -1, len(entry)) + bytes(digest) + entry)
    checksums = talk((add, v2.added(7, 0))).tables().bookie_requests["checksum"]
    assert list(checksums) == [int.from_bytes(entry[2:6], signed=True)]


def test_frames_cut_before_their_ids_are_not_paired_by_chance():
    network = talk((v2.add(7, 0), b""), (v2.add(7, 1), v2.added(7, 1)))
    assert lines(network, snap=54 + 20)[-1] == "ADD_ENTRY_RESPONSE EOK, cut after 20 of 28 bytes"
