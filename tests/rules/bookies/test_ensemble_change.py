import pytest

from tests.support.bookies import READ_ONLY, A, B, Broker, C
from tests.support.bookkeeper import add
from tests.support.network import only


def test_a_timeout_moves_the_ledger():
    broker = Broker()
    broker.write(0, A, B)
    broker.write(1, A)
    broker.to[B].client.send(add(7, 1))
    broker.wait(30)
    broker.write(1, C)
    finding = only(broker.judge(), "ensemble-change")
    assert (finding.severity, finding.subjects, finding.metrics["changes"]) == ("warning", (B,), 1)


@pytest.mark.parametrize("refuses_first", [False, True])
def test_a_graceful_stop_is_only_noted(refuses_first):
    broker = Broker()
    broker.write(0, A, B)
    if refuses_first:
        broker.write(1, B, result=READ_ONLY)
    broker.to[B].server.rst()
    broker.write(1, A, C)
    assert [(f.rule, f.severity) for f in broker.judge().findings] == [("ensemble-change", "info")]


def test_striping_is_no_change():
    broker = Broker()
    for entry, bookies in enumerate([(A, B), (B, C), (C, A)]):
        broker.write(entry, *bookies)
        broker.wait(40)
    assert broker.judge().findings == ()


def test_a_rolling_restart_brings_a_bookie_back_to_a_ledger():
    broker = Broker()
    broker.write(0, A, B)
    broker.to[B].server.rst()
    for entry in range(1, 6):
        broker.write(entry, A, C)
    broker.to[C].server.rst()
    broker.to[B] = broker.connect("10.1.0.10", B)
    broker.write(6, A, B)
    assert [finding.subjects for finding in broker.judge().findings] == [(B,), (C,)]
