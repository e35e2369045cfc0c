"""Things that clients do, each of which several rules have to judge."""

from tests.support import pulsar
from tests.support.network import Network
from tests.support.pulsar import command, receipt, send

HOST, OTHER_HOST = "10.1.0.100", "10.1.0.101"
BROKER, OTHER_BROKER = "10.1.0.10:6650", "10.1.0.11:6650"
PROXIES = [
    {"proxy_version": "4.2.4"},
    {"client_version": "Pulsar proxy"},
    {"original_principal": "canary"},
    {"header": b"PROXY UNKNOWN\r\n"},
]


def one_after_another(close, number=22, gap=0.5, header=b"", pooled=False, consume=False, sends=1, **hello):
    """HOST opens a client for each message."""
    network = Network()
    for n in range(number):
        connection, producer = network.connect(HOST, BROKER), n * pooled
        connection.exchange(
            header + command("CONNECT", **{"client_version": "Pulsar-Java-v4.2.4"} | hello, protocol_version=21),
            command("CONNECTED", server_version="Pulsar Server4.2.4"),
        )
        if consume:
            pulsar.subscribe(connection, f"worker-{n}")
        else:
            pulsar.create_producer(connection, producer_id=producer)
            connection.client.send(*(pulsar.send(n, producer_id=producer) for n in range(sends)))
        if close:
            connection.close()
        network.wait(gap)
    network.wait(15)
    pulsar.connect(network, OTHER_HOST)
    return network


def look_up(connection, target, response="Connect", **fields):
    connection.exchange(
        command("LOOKUP", topic="orders", request_id=1),
        command("LOOKUP_RESPONSE", request_id=1, response=response, brokerServiceUrl=f"pulsar://{target}", **fields),
    )


def sending_again(ids, first_ids=(0, 1, 2), content=b"canary-payload"):
    """Five SENDs, of which the first get `first_ids`. Then a new connection, on which the last get `ids`."""
    network = Network()
    old = pulsar.connect(network, HOST)
    pulsar.create_producer(old)
    old.exchange(b"".join(map(send, range(5))), b"".join(receipt(n, 7, entry) for n, entry in enumerate(first_ids)))
    old.server.rst()
    new = pulsar.connect(network, HOST)
    pulsar.create_producer(new)
    for n, entry in enumerate(ids, 5 - len(ids)):
        new.exchange(send(n, pulsar.entry(content, n)), receipt(n, -1 if entry < 0 else 7, entry))
    return network


def refused(error, times=6, every=1, granted=False, late=False, rounds=1):
    """OTHER_HOST asks for the producer name that HOST holds."""
    network = Network()
    holder, connection = pulsar.connect(network, HOST, port=5000), pulsar.connect(network, OTHER_HOST)
    pulsar.create_producer(holder)
    if late:
        network.start_capture()
    holder.exchange(pulsar.send(0), pulsar.receipt(0, 7, 0))
    for _ in range(rounds):
        for n in range(times):
            connection.exchange(
                command("PRODUCER", topic="orders", producer_id=0, request_id=n, producer_name="shop"),
                command("ERROR", request_id=n, error=error, message="no\x1b[2J"),
            )
            network.wait(every)
        if granted:
            pulsar.create_producer(connection)
    return network
