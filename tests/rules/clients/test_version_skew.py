import pytest

from tests.support import clients, pulsar
from tests.support.clients import BROKER, HOST
from tests.support.network import Network, only
from tests.support.pulsar import command


def test_an_old_version_explains_its_refusals():
    report = clients.refused("UnsupportedVersionError").diagnose(select=["server-errors", "version-skew"])
    assert only(report, "server-errors").caused_by == only(report, "version-skew").id


@pytest.mark.parametrize(("protocol", "chunked", "fires"), [(13, True, 1), (13, False, 0), (14, True, 0)])
def test_an_old_client_matters_only_if_it_is_sent_what_it_lacks(protocol, chunked, fires):
    network = Network()
    connection = network.connect(HOST, BROKER)
    connection.client.send(command("CONNECT", client_version="2.3.0", protocol_version=protocol))
    chunk = {"num_chunks_from_msg": 2, "chunk_id": 0, "uuid": "shop-0"} if chunked else {}
    connection.server.send(pulsar.message(7, 0, pulsar.entry(**chunk)))
    assert len(network.diagnose(select=["version-skew"]).findings) == fires


@pytest.mark.parametrize(
    ("protocol", "batched", "closer", "verdict"),
    [
        (3, True, "server", ["likely"]),
        (3, False, "server", ["possible"]),
        (4, True, "server", []),
        (3, True, "client", []),
    ],
)
def test_a_broker_hangs_up_on_a_consumer_from_before_batches(protocol, batched, closer, verdict):
    network = Network()
    old, shop = network.connect(HOST, BROKER), pulsar.connect(network, "10.1.0.99")
    old.client.send(command("CONNECT", client_version="1.14", protocol_version=protocol))
    pulsar.subscribe(old, "worker")
    if batched:
        pulsar.create_producer(shop)
        shop.client.send(pulsar.send(0, pulsar.batch(["a", "b"])))
    getattr(old, closer).fin()
    assert [finding.confidence for finding in network.diagnose(select=["version-skew"]).findings] == verdict
