import pytest

from tests.support import pulsar
from tests.support.consumers import LEDGER, Script


def replay(entries, left_at=30, seek=False):
    """Forty entries are acknowledged by second 20. After `left_at`, a newcomer is sent some again, and a new one."""
    script = Script()
    old = script.worker()
    script.deal([old], 0, 20)
    script.says(left_at, old.server, pulsar.command("CLOSE_CONSUMER", consumer_id=0, request_id=9))
    if seek:
        script.says(left_at - 0.1, old.client, pulsar.command("SEEK", consumer_id=0, request_id=8))
    new = script.joins(left_at + 0.1, 1)
    for entry in [*entries, 41]:
        script.says(left_at + 0.2, new.server, pulsar.message(LEDGER, entry))
    return [(finding.severity, finding.metrics["messages"]) for finding in script.findings("acks-lost")]


@pytest.mark.parametrize(
    ("entries", "options", "found"),
    [
        (range(5, 25), {}, [("warning", 20)]),
        (range(21, 41), {}, [("info", 20)]),
        (range(5, 25), {"seek": True}, []),
        (range(5, 14), {}, []),
        (range(29, 41), {"left_at": 20}, []),
    ],
)
def test_a_replay(entries, options, found):
    assert replay(entries, **options) == found
