import pytest

from tests.support import pulsar
from tests.support.consumers import LEDGER, Script, both_starts
from tests.support.network import only
from tests.support.recordings import recorded


def test_on_a_real_cluster():
    assert only(recorded("ack-timeout"), "ack-timeout").metrics["messages"] == 12
    assert only(recorded("unacked-subscription"), "ack-timeout").subjects == ("slow-1",)


@both_starts
@pytest.mark.parametrize("finishes", [True, False])
def test_a_timeout_shows_in_the_ack_from_the_consumer_that_gave_up(finishes, late):
    script = Script()
    slow, other = script.worker(), script.worker()
    script.deal([slow, other], 1, 5)
    entry = script.deliver(5, slow, ack_after=12 if finishes else None)
    script.hand_back(15, slow, entry)
    script.deliver_again(15.1, other, entry, 1)
    script.says(27, other.client, pulsar.ack(LEDGER, entry))
    assert [round(f.metrics["timeout_s"]) for f in script.findings("ack-timeout", late=late)] == [10] * finishes
