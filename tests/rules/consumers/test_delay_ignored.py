import pytest

from tests.support.consumers import Script
from tests.support.network import START_NS


@pytest.mark.parametrize(
    ("published_s", "due_s", "durable", "found"),
    [(1, 61, True, 1), (1, 61, False, 0), (1, 4, True, 0), (-59, 1, True, 0), (3601, 3602, True, 0)],
)
def test_an_entry_that_comes_at_second_one(published_s, due_s, durable, found):
    script, start_ms = Script("Exclusive"), START_NS // 10**6
    times = {"publish_time": start_ms + published_s * 1000, "deliver_at_time": start_ms + due_s * 1000}
    script.deliver(1, script.worker(durable=durable), 0.1, **times)
    assert len(script.findings("delay-ignored")) == found
