import pytest

from tests.support import pulsar
from tests.support.consumers import LEDGER, Script
from tests.support.network import only
from tests.support.recordings import recorded


def test_on_a_real_cluster():
    # Failover, where the broker does not count.
    assert only(recorded("unacked-subscription"), "redelivery-loop").metrics["deliveries"] == 34
    # The topic beside it dead-letters its failed message.
    assert only(recorded("unacked-consumer"), "redelivery-loop").metrics["deliveries"] == 51


def failing(attempts, acked=False, before=0):
    script = Script()
    worker = script.worker()
    for n in range(attempts):
        script.deliver_again(1 + 3 * n, worker, 1, before + n)
        if acked and n == attempts - 1:
            script.says(2 + 3 * n, worker.client, pulsar.ack(LEDGER, 1))
        else:
            script.hand_back(3 + 3 * n, worker, 1)
    return script


def test_a_loop_that_began_before_the_capture_is_counted_by_the_broker():
    (finding,) = failing(2, before=400).findings("redelivery-loop", late=True)
    assert finding.metrics["deliveries"] == 402


@pytest.mark.parametrize(("attempts", "acked"), [(5, False), (17, True)])
def test_retries_and_dead_letters_are_neither_loop_nor_timeout(attempts, acked):
    assert not failing(attempts, acked).findings("redelivery-loop")
    assert not failing(attempts, acked).findings("ack-timeout")


def test_a_long_loop_that_ended_is_only_noted():
    assert [finding.severity for finding in failing(30, acked=True).findings("redelivery-loop")] == ["info"]
