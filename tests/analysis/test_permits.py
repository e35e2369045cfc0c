from pcapflow.analysis.permits import balances
from tests.support import pulsar
from tests.support.consumers import Script


def test_a_balance_counts_messages_until_the_capture_misses_bytes():
    script = Script()
    worker = script.worker(queue=2)
    script.deliver(1, worker, ack_after=1, batch=[None] * 5)
    script.says(3, worker.client, pulsar.flow(1), missed=True)
    script.deliver(4, worker)
    table = balances(script.play(until=5).tables())
    assert list(table["balance"].fillna(99)) == [2, -3, 2, 99, 99]
    assert list(table["room"]) == [True, False, True, True, False]
