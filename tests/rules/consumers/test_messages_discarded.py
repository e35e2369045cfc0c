import pytest

from tests.support import pulsar
from tests.support.consumers import LEDGER, Script


@pytest.mark.parametrize(
    ("error", "blamed"),
    [
        ("BatchDeSerializeError", ["shop"]),
        ("DecryptionError", ["worker-1"]),
        ("ChecksumMismatch", ["worker-1"]),
        (None, []),
    ],
)
def test_the_reason_decides_who_is_named(error, blamed):
    script = Script()
    worker = script.worker()
    ids = [{"ledgerId": LEDGER, "entryId": script.deliver(1, worker)}]
    fields = {"consumer_id": 0, "ack_type": "Individual", "message_id": ids, "validation_error": error}
    script.says(1.1, worker.client, pulsar.command("ACK", **fields))
    assert [finding.subjects[0] for finding in script.findings("messages-discarded")] == blamed
