import pytest

from tests.support import clients, pulsar
from tests.support.clients import HOST, OTHER_BROKER, OTHER_HOST
from tests.support.network import Network, not_checked, only
from tests.support.recordings import recorded


def sent_to(target, dials=None, bystander=False, **fields):
    network = Network()
    connection = pulsar.connect(network, HOST)
    if bystander:
        pulsar.connect(network, OTHER_HOST)
    for _ in range(4):
        clients.look_up(connection, target, **fields)
        if dials:
            network.connect(HOST, dials, handshake=False).client.packet("S", advance=1)
        network.wait(5)
    return network


@pytest.mark.parametrize(
    ("target", "dials", "confidence"),
    [
        (OTHER_BROKER, OTHER_BROKER, "certain"),
        ("b.internal:6650", OTHER_BROKER, "likely"),
        ("localhost:6650", None, "likely"),
        ("b.internal:6650", None, "possible"),
    ],
)
def test_an_address_that_is_never_reached(target, dials, confidence):
    finding = only(sent_to(target, dials).diagnose(select=["lookup-unreachable"]), "lookup-unreachable")
    assert (finding.subjects[0], finding.confidence) == (target, confidence)


def test_an_ipv6_address_is_the_same_however_it_is_spelt():
    network = Network()
    connection = pulsar.connect(network, "fd00::100", "[fd00::10]:6650")
    for _ in range(4):
        clients.look_up(connection, "[fd00:0:0:0:0:0:0:11]:6650")
        network.connect("fd00::100", "[fd00::11]:6650", handshake=False).client.packet("S", advance=1)
        network.wait(5)
    finding = only(network.diagnose(select=["lookup-unreachable"]), "lookup-unreachable")
    assert (finding.subjects[0], finding.confidence) == ("[fd00::11]:6650", "certain")


@pytest.mark.parametrize("target", [OTHER_BROKER, "b.internal:6650"])
def test_a_broker_cannot_see_where_clients_dial(target):
    report = sent_to(target, bystander=True).diagnose(select=["lookup-unreachable"])
    assert not report.findings
    assert target in not_checked(report)["lookup-unreachable"]


def test_behind_a_proxy_the_address_is_never_dialled():
    report = sent_to("localhost:6650", proxy_through_service_url=True).diagnose(select=["lookup-unreachable"])
    assert not report.findings
    assert not report.not_checked


def test_an_address_that_answers_in_the_end_is_reachable():
    network = sent_to(OTHER_BROKER, OTHER_BROKER)
    pulsar.connect(network, HOST, OTHER_BROKER)
    assert not network.diagnose(select=["lookup-unreachable"]).findings


def test_a_real_client_that_is_sent_to_itself():
    assert only(recorded("advertised-localhost"), "lookup-unreachable").subjects == ("127.0.0.1:6650",)
