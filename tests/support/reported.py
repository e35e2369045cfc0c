"""Public bug reports, rebuilt from their facts with invented names and figures. The verdicts are model-labelled.

Each function gives a `Network`. With `healthy` it gives a near miss, in which nothing is wrong. Only `entry_lost` is
captured with the bookies' port.
"""

import itertools
from functools import partial

import lz4.block

from tests.support import bookkeeper, pulsar
from tests.support.network import START_NS, Network
from tests.support.pulsar import command

BROKER, OLD_BROKER, BOOKIES = "10.1.0.10", "10.1.0.11", ("10.1.0.21", "10.1.0.22")
WRITER, READER, BYSTANDER = "10.1.4.31", "10.1.4.32", "10.1.4.33"
END_S = 150


def full(topic):
    return f"persistent://public/default/{topic}"


def epoch_ms(at):
    return START_NS // 10**6 + round(at * 1000)


def stamped(at, name, number, payload=b"canary-payload", **fields):
    return pulsar.entry(payload, number, name, epoch_ms(at), **fields)


class Story:
    """Steps by the second. A bystander publishes to `audit` and consumes it throughout."""

    def __init__(self, version, protocol, bookies=()):
        self.network, self.steps, self.requests = Network(), [], itertools.count(1)
        self.version, self.protocol = version, protocol
        self.pools = [[self.dial(0, BROKER, f"{bookie}:3181") for _ in range(16)] for bookie in bookies]
        bystander = self.client(0.1, BYSTANDER)
        self.producer(0.2, bystander, "archiver", "audit")
        self.consumer(0.3, bystander, "archivist", "audit")
        for n, at in enumerate(range(1, END_S, 2)):
            self.deliver(at + 0.02, bystander, 3, n, self.publish(at, bystander, 3, n, n, stamped(at, "archiver", n)))

    def says(self, at, side, *frames):
        self.steps.append((at, partial(side.send, *frames)))

    def asks(self, at, connection, name, answer="SUCCESS", answered=None, **fields):
        request = next(self.requests)
        self.says(at, connection.client, command(name, request_id=request, **fields))
        self.says(at + 0.003, connection.server, command(answer, request_id=request, **answered or {}))

    def dial(self, at, host, server):
        connection = self.network.connect(host, server, handshake=False)
        for side, flags in (connection.client, "S"), (connection.server, "SA"), (connection.client, "A"):
            self.steps.append((at, partial(side.packet, flags, advance=int("S" in flags))))
        return connection

    def client(self, at, host, library=None, broker=BROKER, server=None, until=END_S):
        """`server` is that broker's version and protocol, where they are not the story's."""
        version, protocol = server or (self.version, self.protocol)
        connection = self.dial(at, host, f"{broker}:6650")
        hello = command("CONNECT", client_version=library or self.version, protocol_version=self.protocol)
        welcome = command("CONNECTED", server_version=f"Pulsar Server{version}", protocol_version=protocol)
        self.says(at + 0.001, connection.client, hello)
        self.says(at + 0.003, connection.server, welcome)
        for tick in range(30, int(until - at), 30):
            for late, side in (0.004, connection.server), (0.008, connection.client):
                self.says(at + tick + late, side, pulsar.PING)
                self.says(at + tick + late + 0.001, side.peer, pulsar.PONG)
        return connection

    def lookup(self, at, connection, topic):
        owner = {"response": "Connect", "brokerServiceUrl": f"pulsar://{connection.server.host}:6650"}
        self.asks(at, connection, "LOOKUP", "LOOKUP_RESPONSE", owner, topic=full(topic))

    def producer(self, at, connection, name, topic, number=0, refusal=None):
        self.lookup(at, connection, topic)
        answer = ("ERROR", refusal) if refusal else ("PRODUCER_SUCCESS", {"producer_name": name})
        self.asks(at + 0.01, connection, "PRODUCER", *answer, topic=full(topic), producer_id=number, producer_name=name)

    def consumer(self, at, connection, name, topic, kind="Shared", number=0):
        self.lookup(at, connection, topic)
        fields = {"topic": full(topic), "subscription": "work", "subType": kind, "consumer_name": name}
        self.asks(at + 0.01, connection, "SUBSCRIBE", consumer_id=number, **fields)
        self.says(at + 0.015, connection.client, pulsar.flow(1000, number))  # no story earns half of it back

    def publish(self, at, connection, ledger, entry, sequence, stored, number=0):
        self.says(at, connection.client, pulsar.send(sequence, stored, number))
        for pool in self.pools:
            self.says(at + 0.001, pool[ledger % 16].client, bookkeeper.add(ledger, entry, stored))
            self.says(at + 0.004, pool[ledger % 16].server, bookkeeper.added(ledger, entry))
        self.says(at + 0.006, connection.server, pulsar.receipt(sequence, ledger, entry, number))
        return stored

    def deliver(self, at, connection, ledger, entry, stored, number=0, ack_after=0.1):
        self.says(at, connection.server, pulsar.message(ledger, entry, stored, number))
        if ack_after:
            self.says(at + ack_after, connection.client, pulsar.ack(ledger, entry, consumer_id=number))

    def play(self):
        for at, step in sorted(self.steps, key=lambda step: step[0]):
            if at < END_S:
                self.network.now_ns = max(self.network.now_ns, START_NS + round(at * 1e9))
                step()
        return self.network


def entry_lost(healthy):
    """https://github.com/apache/pulsar/issues/21604, with the retries of https://github.com/apache/pulsar/pull/14543

    A closed ledger's metadata counts an entry, 40:52, that no bookie holds. The subscription stands at it. The broker
    asks both replicas, gets ENOENTRY from each, and tries again ever more rarely. Publishing goes on; `biller` has
    permits and gets nothing. In the twin only the first replica lacks the entry.

    Verdict: entry 40:52 is missing on both bookies, and that stops `invoices`. The clients are innocent.
    """
    story = Story("2.10.4", 19, BOOKIES)
    writer, reader = story.client(0.4, WRITER), story.client(0.5, READER)
    story.producer(0.6, writer, "till", "invoices")
    story.consumer(2.2, reader, "biller", "invoices")
    for at in (2.3,) if healthy else (2.3, 17.3, 46.1, 102.4):
        for replica, pool in enumerate(story.pools):
            result = 0 if healthy and replica else 2
            story.says(at + replica * 0.004, pool[40 % 16].client, bookkeeper.read(40, 52))
            story.says(at + replica * 0.004 + 0.002, pool[40 % 16].server, bookkeeper.read_reply(40, 52, result))
    if healthy:
        story.deliver(2.31, reader, 40, 52, pulsar.entry(sequence_id=52))
    for n in range(END_S - 3):
        stored = story.publish(at := n + 3.5, writer, 41, n, n, stamped(at, "till", n))
        if healthy:
            story.deliver(at + 0.01, reader, 41, n, stored)
    return story.play()


def thrown_away(healthy):
    """https://github.com/apache/pulsar-client-python/issues/41

    A Python producer batches and compresses with LZ4. Its delayed messages, one in three here, cannot be decompressed,
    though their checksums hold. (That they are marked as LZ4 and left uncompressed is inferred.) The consumer discards
    each with an ACK that says DecompressionError, so they are gone for good. In the twin they are compressed.

    Verdict: the producer `planner` sends messages that cannot be decompressed, and they are discarded. The broker and
    the consumer `mailer` are innocent.
    """
    story = Story("2.6.0", 15)
    writer, reader = story.client(0.4, WRITER, "2.7.0"), story.client(0.5, READER, "2.7.0")
    story.producer(0.6, writer, "planner", "reminders")
    story.consumer(0.7, reader, "mailer", "reminders")
    for n in range(140):
        at, delayed = n + 1.5, n % 3 == 2
        plain = b"canary-payload" if delayed else pulsar.batch_payload([None])
        broken = delayed and not healthy
        payload = plain if broken else lz4.block.compress(plain, store_size=False)
        fields = {"deliver_at_time": epoch_ms(at + 5)} if delayed else {"num_messages_in_batch": 1}
        stored = stamped(at, "planner", n, payload, compression="LZ4", uncompressed_size=len(plain), **fields)
        story.publish(at, writer, 7, n, n, stored)
        due = at + (5.2 if delayed else 0.01)
        story.deliver(due, reader, 7, n, stored, ack_after=None if broken else 0.1)
        if broken:
            fields = {"message_id": [{"ledgerId": 7, "entryId": n}], "validation_error": "DecompressionError"}
            story.says(due + 0.001, reader.client, command("ACK", consumer_id=0, ack_type="Individual", **fields))
    return story.play()


def delay_ignored(healthy):
    """https://github.com/apache/pulsar-dotpulsar/issues/169

    Every other message is meant for later, by a minute here. The consumer leaves its subscription's type at the
    default, Exclusive, on which a broker honours no delay, so all come at once. In the twin it is Shared.

    Verdict: `dunner` gets delayed messages early because its subscription is Exclusive. The producer is innocent.
    """
    story = Story("3.1.0", 21)
    writer, reader = story.client(0.4, WRITER, "DotPulsar 3.0.0"), story.client(0.5, READER, "DotPulsar 3.0.0")
    story.producer(0.6, writer, "planner", "deadlines")
    story.consumer(0.7, reader, "dunner", "deadlines", "Shared" if healthy else "Exclusive")
    for n in range(140):
        at, delayed = n + 1.5, n % 2
        fields = {"deliver_at_time": epoch_ms(at + 60)} if delayed else {}
        stored = story.publish(at, writer, 7, n, n, stamped(at, "planner", n, **fields))
        story.deliver(at + (60.2 if delayed and healthy else 0.01), reader, 7, n, stored)
    return story.play()


def acks_forgotten(healthy):
    """https://github.com/apache/pulsar/issues/7554

    In a rolling upgrade a 2.3.2 broker stops in order, and its topic moves to one of 2.4.2. One message is still being
    worked on, and the acknowledged range behind it spans two ledgers. The new owner loses the first ledger's part of
    that range, and delivers those 59 messages again. In the twin only the unacknowledged one comes again.

    Verdict: the new broker delivers messages of `payouts` again that were acknowledged. The clients are innocent.
    """
    story = Story("2.4.2", 14)
    old = [story.client(0.4, host, broker=OLD_BROKER, server=("2.3.2", 13), until=63) for host in (WRITER, READER)]
    new = [story.client(62.3, host) for host in (WRITER, READER)]
    for at, (writer, reader) in (0.6, old), (62.4, new):
        story.producer(at, writer, "till", "payouts")
        story.consumer(at + 0.05, reader, "payer", "payouts")
    story.says(62.1, old[0].server, command("CLOSE_PRODUCER", producer_id=0, request_id=2**64 - 1))
    story.says(62.1, old[1].server, command("CLOSE_CONSUMER", consumer_id=0, request_id=2**64 - 1))
    story.steps += [(62.2, side.fin) for connection in old for side in (connection.server, connection.client)]
    sequence, slow = itertools.count(), 40
    for ledger, start, count, every, (writer, reader) in (
        (7, 40, 100, 0.2, old),
        (8, 60, 10, 0.2, old),
        (9, 64, 170, 0.5, new),
    ):
        for n in range(count):
            at, number = start + n * every, next(sequence)
            stored = story.publish(at, writer, ledger, n, number, stamped(at, "till", number))
            story.deliver(at + 0.01, reader, ledger, n, stored, ack_after=None if number == slow else 0.1)
            if number == slow or (ledger == 7 and n > slow and not healthy):
                story.deliver(62.5 + n / 1000, new[1], ledger, n, stored, ack_after=0.5)
    return story.play()


def producers_left_open(healthy):
    """https://github.com/apache/pulsar/issues/14284

    A Java application opens a consumer for each job, on one connection, and puts a message off to the retry topic.
    Closing the consumer leaves its retry producer open. At 30, the topic's limit here, the broker refuses more, and
    messages can no longer be put off. In the twin each producer is closed with its consumer.

    Verdict: the application's host leaks producers on the retry topic. The broker's refusals follow from that.
    """
    story = Story("2.9.1", 19)
    writer, reader = story.client(0.4, WRITER), story.client(0.5, READER)
    story.producer(0.6, writer, "till", "claims")
    retry, numbers, waiting = "claims-work-RETRY", itertools.count(), []
    limit = {"error": "ProducerBusy", "message": "Topic reached max producers limit"}
    for job in range(36):
        at, refused = 2.3 + 4 * job, job >= 30 and not healthy
        for offset, topic in enumerate(("claims", retry)):
            story.consumer(at, reader, f"assessor-{job}", topic, number=2 * job + offset)
            story.asks(at + 3, reader, "CLOSE_CONSUMER", consumer_id=2 * job + offset)
        waiting.append((job, story.publish(at + 0.1, writer, 7, job, job, stamped(at + 0.1, "till", job))))
        for turn, (entry, stored) in enumerate(waiting):
            story.deliver(at + 0.12, reader, 7, entry, stored, 2 * job, ack_after=None if refused else 0.4)
            number = next(numbers)
            story.producer(at + 0.3 + turn * 0.2, reader, f"main-0-{number}", retry, number, limit if refused else None)
        if not refused:
            waiting.clear()
            later = stamped(at + 0.35, f"main-0-{number}", 0, deliver_at_time=epoch_ms(at + 3600))
            story.publish(at + 0.35, reader, 8, job, 0, later, number)
        if healthy:
            story.asks(at + 3.01, reader, "CLOSE_PRODUCER", producer_id=number)
    return story.play()
