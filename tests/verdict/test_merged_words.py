"""What holds of a lesser case alone still reaches the words."""

import pytest

from pcapflow.model.merging import Earliest, InAnyCase, merged_value
from tests.support import bookkeeper as bk
from tests.support import pulsar
from tests.support.network import Network, only
from tests.support.recordings import recorded

APP, BROKER = "10.1.0.100", "10.1.0.10"


def test_flags_and_moments_take_in_every_case():
    assert merged_value([InAnyCase(False), None, InAnyCase(True)], overlapping=False)
    assert not merged_value([InAnyCase(False), InAnyCase(False)], overlapping=False)
    assert merged_value([Earliest(5), Earliest(3)], overlapping=False) == Earliest(3)


@pytest.mark.parametrize("hosts", [(APP, BROKER), (BROKER, APP), (APP,)])
def test_no_capture_is_asked_for_that_was_given(hosts):
    network = Network()
    producer, storage = pulsar.connect(network, APP), network.connect(BROKER, "10.1.0.21:3181")
    pulsar.create_producer(producer)
    storage.exchange(bk.add(1, 0), bk.added(1, 0))
    producer.exchange(pulsar.send(0), pulsar.receipt(0, 1, 0), after=8)
    finding = only(network.diagnose(*hosts, select="slow-publish"), "slow-publish")
    assert ("Capture on the broker" in finding.remedy.now) == (BROKER not in hosts)


def test_a_black_hole_both_ways_is_worked_around_at_both_senders():
    now = only(recorded("mtu-black-hole"), "packet-loss").remedy.now
    assert now.startswith(f"On {BROKER} and 10.3.0.11")
