import pytest

from tests.support import clients, pulsar
from tests.support.clients import HOST, PROXIES
from tests.support.network import Network, not_checked


def judged(**habit):
    return clients.one_after_another(close=True, **habit).diagnose(select=["connection-churn", "connection-leak"])


def test_a_client_for_each_message_that_is_closed():
    (finding,) = judged().findings
    assert (finding.rule, finding.subjects, finding.metrics["connections"]) == ("connection-churn", (HOST,), 22)


@pytest.mark.parametrize("proxy", PROXIES)
def test_a_proxy_is_not_blamed(proxy):
    report = judged(**proxy)
    assert not report.findings
    assert "other hosts' clients" in not_checked(report)["connection-churn"]


def test_the_client_that_a_proxy_names_is_blamed():
    (finding,) = judged(header=b"PROXY TCP4 10.9.0.1 10.1.0.10 5000 6650\r\n").findings
    assert finding.subjects == ("10.9.0.1",)


def test_a_job_a_minute_is_no_churn():
    assert not judged(gap=60).findings


def test_well_used_clients_are_no_churn():
    assert not judged(sends=30).findings


def test_a_producer_that_reconnects_is_no_new_client():
    network = Network()
    for epoch in range(1, 23):
        connection = pulsar.connect(network, HOST)
        connection.exchange(
            pulsar.command("PRODUCER", topic="orders", producer_id=0, request_id=epoch, epoch=epoch),
            pulsar.command("PRODUCER_SUCCESS", request_id=epoch, producer_name="shop"),
        )
        connection.close()
        network.wait(1)
    assert not network.diagnose(select=["connection-churn"]).findings
