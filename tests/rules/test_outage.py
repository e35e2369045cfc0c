from pcapflow.rules.outage import Outage
from tests.support import pulsar
from tests.support.consumers import LEDGER, Script
from tests.support.network import START_NS


def test_each_message_counts_once_under_its_topic():
    script = Script()
    worker, shop = script.worker(topics=("orders", "refunds")), pulsar.connect(script.network, "10.1.0.99")
    for number, topic in enumerate(("orders", "refunds")):
        pulsar.create_producer(shop, topic, topic, number)
        for n in (1, 2, 3):
            script.says(n, shop.client, pulsar.send(n, pulsar.batch([None] * 2, sequence_id=n), number))
            script.says(n + 0.01, shop.server, pulsar.receipt(n, LEDGER + number, n, number))
    for at, entry in ((1.02, 1), (12.01, 2), (13, 1), (14, 1)):
        script.says(at, worker.server, pulsar.message(LEDGER, entry, pulsar.batch([None] * 2)))
    t = script.play(until=23.01).tables()
    outage = Outage.of(t, [0, 1], START_NS, t.end_ns)
    assert {name: round(metric.value) for name, metric in Outage.merged([outage, outage], False).metrics().items()} == {
        "undelivered_messages": 8,
        "late_messages": 2,
        "doubled_messages": 2,
        "outage_s": 22,
    }
    assert "\n  persistent://public/default/refunds  6 messages went undelivered for up to 22 s\n" in str(outage)
