from pcapflow.columns import pending
from pcapflow.model.frame import Place


def at(packet):
    return Place("a.pcap", packet, packet, packet * 10**6, 0)


def test_a_request_is_answered_once_under_any_of_its_keys():
    waiting = pending.Pending()
    waiting.ask(at(1), {"topic": "t"}, "success", "error")
    assert waiting.answer(at(3), "error") == {"topic": "t", "request_packet": 1, "wait_ms": 2}
    assert waiting.answer(at(4), "success") == {}


def test_the_oldest_requests_are_forgotten(monkeypatch):
    monkeypatch.setattr(pending, "MAX_PENDING", 2)
    waiting = pending.Pending()
    for packet in range(5):
        waiting.ask(at(packet), {}, "ping")
    assert [waiting.answer(at(9), "ping").get("request_packet") for _ in range(3)] == [3, 4, None]
