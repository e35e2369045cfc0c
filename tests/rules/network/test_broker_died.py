import pytest

from tests.support import pulsar
from tests.support.bookies import A, B, Broker
from tests.support.network import causes, only

RULE, APP, VICTIM, SURVIVOR = "broker-died", "10.1.0.100", "10.1.0.11:6650", "10.1.0.10:6650"


def publishing(network):
    app = pulsar.connect(network, APP, VICTIM)
    pulsar.create_producer(app)
    app.exchange(pulsar.send(0), pulsar.receipt(0, 7, 0))
    return app


def refused(network):
    dial = network.connect(APP, VICTIM, handshake=False)
    dial.client.packet("S", advance=1)
    dial.server.packet("RA")


def sent_to(network, broker):
    pulsar.connect(network, APP, SURVIVOR).exchange(
        pulsar.command("LOOKUP", topic="orders", request_id=1),
        pulsar.command("LOOKUP_RESPONSE", request_id=1, response="Connect", brokerServiceUrl=f"pulsar://{broker}"),
    )


def findings(network):
    return network.diagnose(select=[RULE]).findings


@pytest.mark.parametrize("ending", ["fin", "rst"])
def test_a_killed_broker_keeps_its_topic_until_another_takes_it(ending):
    network = Broker()
    app = publishing(network)
    app.client.send(pulsar.send(1))
    getattr(app.server, ending)()
    network.wait(10)
    sent_to(network, VICTIM)
    refused(network)
    network.wait(25)
    network.recover(A, B)
    app = pulsar.connect(network, APP, SURVIVOR)
    pulsar.create_producer(app)
    app.exchange(pulsar.send(1), pulsar.receipt(1, 8, 0))
    report = network.diagnose(select=[RULE, "ledger-recovery", "slow-publish"])
    finding = only(report, RULE)
    assert causes(report) == [RULE]
    assert (finding.subjects, finding.confidence) == ((VICTIM,), "likely")
    assert "All came back within 35 s" in finding.harm
    assert finding.evidence[0].note.endswith("without closing the 1 producer on it.")
    assert "1 message had to be sent again" in finding.harm


def test_a_late_start_needs_no_names():
    network = Broker()
    app = publishing(network)
    network.start_capture()
    app.exchange(pulsar.send(1), pulsar.receipt(1, 7, 1))
    app.server.fin()
    refused(network)
    (finding,) = findings(network)
    assert (finding.confidence, finding.metrics["cut_off"]) == ("likely", 1)


@pytest.mark.parametrize("still_named", [True, False])
def test_on_the_survivor_stale_lookups_tie_the_takeover_to_it(still_named):
    network = Broker()
    pulsar.connect(network, "10.1.0.10", VICTIM).server.fin()
    network.wait(10)
    sent_to(network, VICTIM if still_named else SURVIVOR)
    network.wait(20)
    network.recover(A, B)
    assert len(findings(network)) == still_named


def test_an_orderly_stop_closes_its_producers_first():
    network = Broker()
    app = publishing(network)
    app.server.send(pulsar.command("CLOSE_PRODUCER", producer_id=0, request_id=9))
    network.wait(5)
    app.server.fin()
    refused(network)
    assert findings(network) == ()


def test_a_broker_that_drops_a_connection_and_takes_the_next_is_alive():
    network = Broker()
    publishing(network).server.fin()
    refused(network)
    network.wait(1)
    publishing(network)
    assert findings(network) == ()


def test_a_broker_that_still_serves_another_client_is_alive():
    network = Broker()
    app, other = publishing(network), pulsar.connect(network, "10.1.0.101", VICTIM)
    app.server.fin()
    refused(network)
    network.wait(30)
    other.exchange(pulsar.PING, pulsar.PONG)
    assert findings(network) == ()


def test_a_proxy_never_closes_its_producers_first():
    network = Broker()
    app = network.connect(APP, VICTIM)
    app.exchange(
        pulsar.command("CONNECT", client_version="Java", proxy_to_broker_url="broker-2:6650"),
        pulsar.command("CONNECTED", server_version="Pulsar Server4.2.4"),
    )
    pulsar.create_producer(app)
    app.server.fin()
    refused(network)
    assert findings(network) == ()
