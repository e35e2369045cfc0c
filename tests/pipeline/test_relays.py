from tests.support import pulsar
from tests.support.network import Network, causes, only

APP, PROXY = "10.2.0.100", "10.1.0.50"


def through_a_proxy(network, host=APP):
    return pulsar.connect(network, host, f"{PROXY}:6650"), pulsar.connect(network, PROXY)


def pass_on(legs, request, reply):
    front, back = legs
    front.client.send(request)
    back.exchange(request, reply)
    front.server.send(reply)


def publishing(network):
    legs = through_a_proxy(network)
    named = {"request_id": 1, "producer_name": "shop"}
    pass_on(
        legs,
        pulsar.command("PRODUCER", topic="orders", producer_id=0, **named),
        pulsar.command("PRODUCER_SUCCESS", **named),
    )
    for n in range(3):
        pass_on(legs, pulsar.send(n), pulsar.receipt(n, 1, n))
    return legs


def test_on_a_proxy_each_message_counts_once():
    network = Network()
    publishing(network)
    capture = network.load()
    assert capture.producers[["host", "messages", "receipts", "resends"]].values.tolist() == [[APP, 3, 3, 0]]
    assert capture.points[0].connections["relays"].dropna().to_dict() == {1: 0}


def test_two_clients_that_are_sent_the_same_entries_keep_their_own_legs():
    network = Network()
    clients = [through_a_proxy(network, host) for host in (APP, "10.2.0.101")]
    network.start_capture()
    for entry in range(3):
        for leg in (1, 0):
            for legs in clients:
                legs[leg].server.send(pulsar.message(1, entry, pulsar.batch(["a", "b"])))
    t = network.tables()
    assert t.connections["relays"].dropna().to_dict() == {0: 2, 1: 3}
    assert t.deliveries["serial"][t.batch_keys["delivery"]].tolist() == t.batch_keys["serial"].tolist() != []


def test_a_broker_that_is_another_brokers_client_is_no_proxy():
    network = Network()
    front, back = through_a_proxy(network)
    for n in range(3):
        front.exchange(pulsar.send(n), pulsar.receipt(n, 1, n))
        back.exchange(pulsar.send(n, pulsar.entry(replicated_from="east")), pulsar.receipt(n, 2, n))
    assert len(network.tables().sends) == 6


def test_a_cut_behind_the_proxy_is_charged_with_what_the_client_lost():
    network = Network()
    front, back = publishing(network)
    front.client.send(pulsar.send(3))
    back.client.send(pulsar.send(3), lost=True)
    back.client.repeat(6)
    report = network.diagnose()
    assert causes(report) == ["peer-unreachable"]
    assert "1 of the 4 messages captured got no receipt" in only(report, "peer-unreachable").harm
