import random

import pytest

from tests.support import pulsar
from tests.support.clients import BROKER, HOST, OTHER_BROKER, OTHER_HOST
from tests.support.network import Network, causes, only
from tests.support.pulsar import PING, PONG, command

PROXY = "10.1.0.5"
TOKEN = {"auth_method_name": "token", "auth_data": b"canary-token"}
REFRESHES = TOKEN | {"feature_flags": {"supports_auth_refresh": True}}
HELLO = command("CONNECT", client_version="rs")


def log_in(network, run, host=HOST, broker=BROKER, **hello):
    """The client's request ids go on from one `run` to the next."""
    connection = network.connect(host, broker)
    connection.exchange(
        command("CONNECT", client_version="rs", protocol_version=21, **hello),
        command("CONNECTED", server_version="4", protocol_version=21),
    )
    connection.exchange(
        command("PRODUCER", topic="orders", producer_id=0, request_id=run + 1, producer_name=host),
        command("PRODUCER_SUCCESS", request_id=run + 1, producer_name=host),
    )
    return connection


def live(network, seconds, *connections):
    for _ in range(10):
        network.wait(seconds / 10)
        for connection in connections:
            connection.exchange(PING, PONG)


def hang_up(connection):
    connection.server.fin()
    connection.client.fin()


def lives(ages, end=hang_up, same_client=True, **hello):
    network = Network()
    bystander = pulsar.connect(network, OTHER_HOST)
    for run, age in enumerate(ages):
        connection = log_in(network, run * same_client, **hello)
        live(network, age - 1, connection, bystander)
        network.wait(1)
        end(connection)
    live(network, 10, bystander)
    return network


def the_cause(network):
    report = network.diagnose()
    assert causes(report) == ["repeated-close"]
    return only(report, "repeated-close")


@pytest.mark.parametrize("ages", [[100] * 3, [120, 300], [60, 180, 120]])
def test_credentials_that_cannot_be_renewed(ages):
    finding = the_cause(lives(ages, **TOKEN))
    assert finding.subjects == (HOST,)
    assert "cannot refresh its credentials" in finding.title


@pytest.mark.parametrize("hello", [{}, REFRESHES, {"auth_method_name": "none"}])
def test_one_age_is_reported_without_a_reason_where_credentials_do_not_fit(hello):
    finding = the_cause(lives([100] * 3, **hello))
    assert finding.title.endswith("each at the age of 100 s.")
    assert BROKER in finding.subjects


def test_a_challenge_that_is_ignored():
    def challenge(connection):
        connection.server.send(command("AUTH_CHALLENGE"))
        live(connection.client.network, 60, connection)
        hang_up(connection)

    assert "does not renew" in the_cause(lives([50, 170], challenge, **REFRESHES)).title


def test_the_frame_before_the_close_is_named():
    def seek(connection):
        connection.client.send(command("GET_SCHEMA", request_id=77, topic="orders"))
        connection.server.rst()

    assert "reset 3 connections" in (title := the_cause(lives([7, 40, 19], seek)).title)
    assert "GET_SCHEMA" in title


def test_an_unfinished_frame_is_named():
    def begin(connection):
        connection.client.send(pulsar.send(0, pulsar.entry(bytes(900)))[:500])
        hang_up(connection)

    assert "unfinished frame" in the_cause(lives([7, 40, 19], begin)).title


def test_closes_with_no_pattern_take_more_and_reconnects_stand_under_them():
    ages = [11, 47, 23, 35, 16, 41, 29]
    report = lives(ages).diagnose()
    finding = only(report, "repeated-close")
    assert (finding.confidence, finding.metrics["connections"]) == ("possible", 7)
    assert only(report, "reconnect-loop").caused_by == finding.id
    assert not lives(ages[:4]).diagnose().findings


def test_a_client_that_closes_and_comes_back_is_no_job_that_exits():
    def leave(connection):
        connection.close()

    assert the_cause(lives([45] * 5, leave)).title.startswith(f"Client {HOST} closed 4 connections")
    assert not lives([45] * 5, leave, same_client=False).diagnose().findings


def test_a_client_that_gives_up_blames_its_server():
    def give_up(connection):
        connection.client.send(command("LOOKUP", topic="orders", request_id=99))
        live(connection.client.network, 30, connection)
        connection.close()

    finding = only(lives([5, 9, 20], give_up).diagnose(), "repeated-close")
    assert finding.subjects == (BROKER,)
    assert "30 s with no answer to its LOOKUP" in finding.title


def test_orderly_ends_and_one_restart_are_innocent():
    def unload(connection):
        connection.server.send(command("CLOSE_PRODUCER", producer_id=0, request_id=2**64 - 1))
        hang_up(connection)

    assert not lives([100] * 4, unload, **TOKEN).diagnose().findings
    network = Network()
    connections = [log_in(network, 0, f"10.1.1.{n}", **TOKEN) for n in range(8)]
    live(network, 120, *connections)
    for connection in connections:
        hang_up(connection)
    assert not network.diagnose().findings


@pytest.mark.parametrize("flaw", ["missed", "stamped late"])
def test_a_clients_fin_that_the_capture_misplaces_is_not_the_brokers_close(flaw):
    def leave(connection):
        packets = connection.client.network.packets
        connection.client.packet("FA", advance=1)
        _, *fin = packets.pop()
        connection.server.packet("FA", advance=1)
        if flaw == "stamped late":
            packets.append((packets[-1][0] + 1000, *fin))
        connection.client.ack()

    assert not lives([60] * 6, leave, same_client=False, **TOKEN).diagnose(select=["network"]).findings


@pytest.mark.parametrize("seed", range(3))
def test_dropped_packets_invent_no_close(seed):
    network, rng = lives([20] * 30, lambda connection: connection.close(), same_client=False), random.Random(seed)
    network.packets = [packet for packet in network.packets if rng.random() > 0.1]
    assert not network.diagnose(select=["repeated-close", "half-closed"]).findings


def turned_away(network, times, host=HOST, server=BROKER, meanwhile=lambda: None):
    for attempt in range(times):
        connection = network.connect(host, server)
        connection.client.send(HELLO)
        meanwhile()
        hang_up(connection)
        network.wait(0.1 * 2**attempt)


def test_forwarders_with_nothing_behind_them_are_one_fault():
    network = Network()
    for server in (BROKER, OTHER_BROKER):
        turned_away(network, 8, server=server)
    finding = the_cause(network)
    assert (finding.subjects, finding.severity) == ((BROKER, OTHER_BROKER), "critical")
    assert finding.metrics["connections"] == 16


def test_a_few_quick_retries_that_then_get_in_are_no_fault():
    network = Network()
    for n in range(6):
        turned_away(network, 4, f"10.1.1.{n}")
        pulsar.connect(network, f"10.1.1.{n}")
        network.wait(10)
    assert not network.diagnose().findings


@pytest.mark.parametrize("refused", [False, True])
def test_a_proxys_closes_lead_to_the_broker_that_it_cannot_reach(refused):
    network = Network()

    def dial():
        back = network.connect(PROXY, OTHER_BROKER, handshake=False)
        for pause in (0,) if refused else (1, 2, 4, 8, 15):
            back.client.packet("S")
            if refused:
                back.server.packet("RA", seq=0, ack=back.client.seq + 1)
            network.wait(pause)

    turned_away(network, 8 if refused else 4, server=f"{PROXY}:6650", meanwhile=dial)
    report = network.diagnose()
    assert causes(report) == ["repeated-close" if refused else "peer-unreachable"]
    assert OTHER_BROKER in report.findings[0].subjects


def test_a_close_that_a_proxy_passes_on_is_the_brokers():
    network = Network()
    for run in range(3):
        legs = [network.connect(HOST, f"{PROXY}:6650"), network.connect(PROXY, BROKER)]
        for request, reply in (
            (HELLO, command("CONNECTED", server_version="4")),
            (
                command("PRODUCER", topic="orders", producer_id=0, request_id=run),
                command("PRODUCER_SUCCESS", request_id=run, producer_name="shop"),
            ),
        ):
            for leg in legs:
                leg.client.send(request)
            for leg in reversed(legs):
                leg.server.send(reply)
        live(network, 100, *legs)
        for leg in reversed(legs):
            hang_up(leg)
    assert the_cause(network).title.startswith("Broker 10.1.0.10 closed 3 connections")


def test_closes_after_a_refusal_stand_under_it():
    network = Network()
    for _ in range(4):
        connection = network.connect(HOST, BROKER)
        connection.exchange(HELLO, command("ERROR", request_id=2**64 - 1, error="AuthenticationError", message=""))
        hang_up(connection)
        network.wait(10)
    report = network.diagnose()
    assert only(report, "repeated-close").caused_by == only(report, "server-errors").id
