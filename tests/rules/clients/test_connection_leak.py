import pytest

from tests.support import clients
from tests.support.clients import HOST, PROXIES
from tests.support.network import not_checked


def judged(**habit):
    return clients.one_after_another(close=False, **habit).diagnose(select=["connection-churn", "connection-leak"])


def test_a_client_for_each_message_that_is_left_open():
    (finding,) = judged().findings
    assert (finding.rule, finding.subjects, finding.metrics["connections"]) == ("connection-leak", (HOST,), 22)


@pytest.mark.parametrize("proxy", PROXIES)
def test_a_proxy_is_not_blamed(proxy):
    report = judged(**proxy)
    assert not report.findings
    assert "other hosts' clients" in not_checked(report)["connection-leak"]


def test_a_few_clients_are_no_leak():
    assert not judged(number=8).findings


def test_workers_that_start_together_are_no_leak():
    assert not judged(gap=0).findings


def test_a_pool_is_no_leak():
    assert not judged(pooled=True).findings


def test_waiting_consumers_are_no_leak():
    assert not judged(consume=True).findings
