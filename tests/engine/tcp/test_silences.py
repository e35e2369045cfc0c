from tests.support.pulsar import PING
from tests.support.tcp import CLIENT, silences


def test_a_silence_records_what_ended_it_and_the_answer(network, talk):
    network.wait(60)
    talk.client.keepalive()
    network.wait(90)
    talk.client.send(PING, lost=True)
    talk.client.repeat(10)
    t = network.tables()
    assert silences(t) == [(60, "KEEPALIVE", 0, "ACK"), (90, "DATA", 10, "NONE")]
    assert round(t.connections["max_idle_s"][0]) == 90


def test_a_pause_in_which_the_capture_missed_data_is_no_silence(network, talk):
    network.wait(60)
    talk.server.packet("PA", PING, advance=len(PING), seen_by=[])
    network.wait(60)
    talk.client.send(PING)
    assert silences(network.tables(CLIENT)) == []
