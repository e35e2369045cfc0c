"""A healthy cluster, played from a seed. One party may stop doing one of its duties."""

import heapq
import itertools
import random

from tests.support import bookkeeper, pulsar
from tests.support.network import Network

BROKER, PRODUCER = "10.1.0.10", "10.1.0.100"
BOOKIES = ("10.1.0.21", "10.1.0.22")
LENGTH_S, LEDGER = 150, 7


class Cluster:
    def __init__(self, seed, idler=None, duty=None, since_s=0):
        """`idler` is an address, and `duty` one of `replies`, `pongs`, `receipts`, `messages`, `acks` and `permits`."""
        self._random, self._failing, self._since_s = random.Random(seed), (idler, duty), since_s
        self._steps, self._order = [], itertools.count()
        self.network = Network()
        self._app = pulsar.connect(self.network, PRODUCER)
        pulsar.create_producer(self._app)
        self._bookies = [self.network.connect(BROKER, f"{host}:3181") for host in BOOKIES]
        kind = self._random.choice(("Exclusive", "Shared", "Failover"))
        self._queue = self._random.choice((4, 10, 20))
        self.consumers = [self._consumer(n, kind) for n in range(self._random.randint(1, 3) if kind == "Shared" else 1)]
        self._permits = [self._queue] * len(self.consumers)
        self._done = [0] * len(self.consumers)
        self._backlog, self._turn = [], 0

    def _consumer(self, number, kind):
        talk = pulsar.connect(self.network, f"10.1.0.{101 + number}")
        pulsar.subscribe(talk, f"worker-{number}", kind, queue=self._queue)
        return talk

    def play(self):
        at, start_ns = 0, self.network.now_ns
        for entry in itertools.count():
            if (at := at + self._random.expovariate(1)) > LENGTH_S:
                break
            self._at(at, self._publish, entry)
        for talk in (self._app, *self.consumers):
            for side in (talk.client, talk.server):
                for at in range(self._random.randrange(30), LENGTH_S, 30):
                    self._at(at + self._random.random(), self._ping, side)
        while self._steps:
            at, _, step, arguments = heapq.heappop(self._steps)
            self.network.now_ns = max(self.network.now_ns, start_ns + round(at * 1e9))
            step(at, *arguments)
        return self.network

    def _at(self, at, step, *arguments):
        heapq.heappush(self._steps, (at, next(self._order), step, arguments))

    def _says(self, at, side, frame, *duties):
        idler, duty = self._failing
        if side.host == idler and duty in duties and at >= self._since_s:
            return False
        side.send(frame)
        return True

    def _ping(self, at, side):
        side.send(pulsar.PING)
        self._says(at, side.peer, pulsar.PONG, "replies", "pongs")

    def _publish(self, at, entry):
        stored = pulsar.entry(sequence_id=entry, publish_time=self.network.now_ns // 10**6)
        self._app.client.send(pulsar.send(entry, stored))
        for talk in self._bookies:
            talk.client.send(bookkeeper.add(LEDGER, entry, stored))
            self._says(at, talk.server, bookkeeper.added(LEDGER, entry), "replies")
        self._says(at, self._app.server, pulsar.receipt(entry, LEDGER, entry), "replies", "receipts")
        self._backlog.append((entry, stored))
        self._dispatch(at)

    def _dispatch(self, at):
        while self._backlog and any(self._permits):
            self._turn = number = (self._turn + 1) % len(self.consumers)
            if self._permits[number]:
                entry, stored = self._backlog.pop(0)
                if self._says(at, self.consumers[number].server, pulsar.message(LEDGER, entry, stored), "messages"):
                    self._permits[number] -= 1
                    self._at(at + self._random.uniform(0.02, 0.1), self._finish, number, entry)

    def _finish(self, at, number, entry):
        side, half = self.consumers[number].client, self._queue // 2
        self._says(at, side, pulsar.ack(LEDGER, entry), "acks")
        self._done[number] += 1
        if self._done[number] % half == 0 and self._says(at, side, pulsar.flow(half), "permits"):
            self._permits[number] += half
            self._dispatch(at)
