import pytest

from tests.support.bookies import NO_ENTRY, B, Broker, C
from tests.support.bookkeeper import batch_read, batch_reply, both_reads, read, read_reply
from tests.support.network import only


@both_reads
def test_a_read_waits_for_the_timeout(read, read_reply):
    broker = Broker()
    broker.to[B].client.send(read(7, 3))
    broker.wait(30)
    broker.to[C].exchange(read(7, 3), read_reply(7, 3))
    finding = only(broker.judge(), "read-failover")
    assert (finding.severity, finding.subjects, round(finding.metrics["longest_wait_s"])) == ("warning", (B,), 30)


@pytest.mark.parametrize(("result", "expected"), [(0, []), (NO_ENTRY, ["info"])])
@both_reads
def test_a_second_read_that_delays_nobody(result, expected, read, read_reply):
    broker = Broker()
    broker.to[B].exchange(read(7, 3), read_reply(7, 3, result))
    broker.to[C].exchange(read(7, 3), read_reply(7, 3))
    assert [finding.severity for finding in broker.judge().findings] == expected


def test_a_batch_that_is_asked_for_again_entry_by_entry():
    broker = Broker()
    broker.to[B].exchange(batch_read(7, 3), batch_reply(7, 3, NO_ENTRY))
    broker.to[C].exchange(read(7, 3), read_reply(7, 3))
    assert only(broker.judge(), "read-failover").subjects == (B,)
