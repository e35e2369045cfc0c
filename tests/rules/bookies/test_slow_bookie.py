import pytest

from tests.support.bookies import A, B, Broker
from tests.support.bookkeeper import add, added
from tests.support.network import only

QUICK, LAGGING = (0.002, 0.003), (0.002, 0.3)


def rounds(delays):
    """Four adds a second to A and B, with their delays."""
    broker = Broker()
    for second, (first, last) in enumerate(delays):
        entries = range(4 * second, 4 * second + 4)
        for bookie in (A, B):
            broker.to[bookie].client.send(*(add(7, entry) for entry in entries), acked=False)
        for bookie, wait in ((A, first), (B, last - first)):
            broker.wait(wait)
            broker.to[bookie].server.send(*(added(7, entry) for entry in entries), acked=False)
        broker.wait(max(0, 1 - last))
    return broker


def test_a_bookie_that_is_slow_for_a_while():
    finding = only(rounds([QUICK] * 40 + [LAGGING] * 20 + [QUICK] * 20).judge(), "slow-bookie")
    assert (finding.subjects, finding.metrics["slow_requests"]) == ((B,), 80)


@pytest.mark.parametrize("quick_before", [0, 1, 17, 40])
def test_the_total_is_of_the_slow_stretch_whenever_the_capture_began(quick_before):
    finding = only(rounds([QUICK] * quick_before + [LAGGING] * 20 + [QUICK] * 20).judge(), "slow-bookie")
    assert (finding.metrics["slow_requests"], finding.metrics["requests"]) == (80, 80)


@pytest.mark.parametrize(
    "delays",
    [[(0.3, 0.31)] * 30, [(0.001, 0.012)] * 30, [QUICK] * 15 + [(0.002, 20)] + [QUICK] * 15],
    ids=["all-slow", "small-difference", "one-pause"],
)
def test_what_is_not_a_slow_bookie(delays):
    assert rounds(delays).judge().findings == ()
