"""lookup-unreachable and lookup-loop."""

import pytest

from tests.support import pulsar
from tests.support.consumers import recorded
from tests.support.network import Network, not_checked, only
from tests.support.pulsar import command

HOST, ONE, TWO = "10.2.0.100", "10.1.0.10:6650", "10.1.0.11:6650"
RULES = ["lookup-unreachable", "lookup-loop"]


def look_up(connection, target, response="Connect", **fields):
    connection.exchange(
        command("LOOKUP", topic="orders", request_id=1),
        command("LOOKUP_RESPONSE", request_id=1, response=response, brokerServiceUrl=f"pulsar://{target}", **fields),
    )


def sent_to(target, dials=None, bystander=False, **fields):
    network = Network()
    connection = pulsar.connect(network, HOST)
    if bystander:
        pulsar.connect(network, "10.2.0.101")
    for _ in range(4):
        look_up(connection, target, **fields)
        if dials:
            network.connect(HOST, dials, handshake=False).client.packet("S", advance=1)
        network.wait(5)
    return network


@pytest.mark.parametrize(
    ("target", "dials", "confidence"),
    [
        (TWO, TWO, "certain"),
        ("b.internal:6650", TWO, "likely"),
        ("localhost:6650", None, "likely"),
        ("b.internal:6650", None, "possible"),
    ],
)
def test_an_address_that_is_never_reached(target, dials, confidence):
    finding = only(sent_to(target, dials).diagnose(select=RULES), "lookup-unreachable")
    assert (finding.subjects[0], finding.confidence) == (target, confidence)


@pytest.mark.parametrize("target", [TWO, "b.internal:6650"])
def test_a_broker_cannot_see_where_clients_dial(target):
    report = sent_to(target, bystander=True).diagnose(select=RULES)
    assert not report.findings
    assert target in not_checked(report)["lookup-unreachable"]


def test_behind_a_proxy_the_address_is_never_dialled():
    report = sent_to("localhost:6650", proxy_through_service_url=True).diagnose(select=RULES)
    assert not report.findings
    assert not report.not_checked


def test_an_address_that_answers_in_the_end_is_reachable():
    network = sent_to(TWO, TWO)
    pulsar.connect(network, HOST, TWO)
    assert not network.diagnose(select=RULES).findings


def test_a_real_client_that_is_sent_to_itself():
    assert only(recorded("advertised-localhost"), "lookup-unreachable").subjects == ("127.0.0.1:6650",)


def circle(rounds, ends=False):
    network = Network()
    one, two = (pulsar.connect(network, HOST, broker) for broker in (ONE, TWO))
    for _ in range(rounds):
        look_up(one, TWO, "Redirect")
        look_up(two, ONE, "Redirect")
    if ends:
        look_up(one, ONE)
    return [(f.rule, f.severity, f.subjects) for f in network.diagnose(select=RULES).findings]


def test_redirects_in_a_circle():
    assert circle(10) == [("lookup-loop", "critical", (ONE, TWO))]
    assert circle(10, ends=True) == [("lookup-loop", "info", (ONE, TWO))]
    assert circle(1) == []


def test_many_clients_redirected_once_each_are_no_circle():
    network = Network()
    for _ in range(10):
        look_up(pulsar.connect(network, HOST), TWO, "Redirect")
    assert not network.diagnose(select=RULES).findings
