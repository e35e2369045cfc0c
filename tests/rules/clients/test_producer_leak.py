import pytest

from tests.support import pulsar
from tests.support.network import Network


@pytest.mark.parametrize(
    ("every_s", "topics", "reused", "found"), [(3, 1, False, 1), (0.1, 1, False, 0), (3, 30, False, 0), (3, 1, True, 0)]
)
def test_thirty_producers_that_stay_open(every_s, topics, reused, found):
    network = Network()
    talk = pulsar.connect(network, "10.1.0.100")
    for n in range(30):
        pulsar.create_producer(talk, f"shop-{n}", f"orders-{n % topics}", producer_id=n)
        network.wait(every_s)
    for n in range(30 * reused):
        talk.exchange(pulsar.send(0, producer_id=n), pulsar.receipt(0, 7, n, producer_id=n))
    assert len(network.diagnose(select="producer-leak").findings) == found
