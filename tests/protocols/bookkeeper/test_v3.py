import pytest

from pcapflow.protocols.bookkeeper import bookkeeper_pb2 as pb
from tests.support import bookkeeper as v2
from tests.support.bookkeeper_talk import assert_no_secrets, talk, v3
from tests.support.frames import commands, lines


def test_v3_frames_byte_for_byte():
    read = bytes.fromhex("00000018 0a06 0803 1001 1805 a2060d 0807 10ffffffffffffffffff01")
    added = bytes.fromhex("00000013 0a06 0803 1002 1801 1000 aa0606 0800 1001 1800")
    assert lines(talk((read, added))) == ["READ_ENTRY 7:-1", "ADD_ENTRY_RESPONSE 1:0 EOK"]


def test_both_versions_give_errors_the_same_names():
    names = "ENOLEDGER ENOENTRY EBADREQ EIO EUA EBADVERSION EFENCED EREADONLY ETOOMANYREQUESTS EUNKNOWNLEDGERSTATE"
    old = talk(*((v2.add(7, 0), v2.added(7, 0, code)) for code in (1, 2, *range(100, 108), -5)))
    request = v3(pb.Request, "FORCE_LEDGER", forceLedgerRequest={"ledgerId": 7})
    new = talk(*((request, v3(pb.Response, "FORCE_LEDGER", status=code)) for code in (402, 403, 404, *range(501, 508))))
    assert list(old.tables().bookie_replies["status"]) == [*names.split(), "UNKNOWN"]
    assert list(new.tables().bookie_replies["status"]) == names.split()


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
