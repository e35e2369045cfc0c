"""A producer, a broker and its bookies."""

from tests.support import bookkeeper, pulsar
from tests.support.network import Network

APP, BROKER = "10.1.0.100", "10.1.0.10"
BOOKIES = ("10.1.0.21:3181", "10.1.0.22:3181")
LEDGER = 7


class Cluster:
    def __init__(self):
        self.network = Network()
        self.bookies = [self.network.connect(BROKER, bookie) for bookie in BOOKIES]
        self.reconnect()

    def reconnect(self):
        self.app = pulsar.connect(self.network, APP)
        pulsar.create_producer(self.app)

    def consumer(self, name="worker", kind="Shared"):
        connection = pulsar.connect(self.network, "10.1.0.101")
        pulsar.subscribe(connection, name, kind, subscription=name)
        return connection

    def send(self, number, stored=None):
        self.app.client.send(pulsar.send(number, stored))

    def write(self, entry, stored=None, answering=2, ledger=LEDGER, after=0.0):
        for bookie in self.bookies:
            bookie.client.send(bookkeeper.add(ledger, entry, stored))
        self.network.wait(after)
        for bookie in self.bookies[:answering]:
            bookie.server.send(bookkeeper.added(ledger, entry))

    def confirm(self, number, ledger=LEDGER, entry=None):
        self.app.server.send(pulsar.receipt(number, ledger, number if entry is None else entry))

    def publish(self, number, stored=None):
        self.send(number, stored)
        self.write(number, stored)
        self.confirm(number)
