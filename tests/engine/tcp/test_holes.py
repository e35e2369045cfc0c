from tests.support.network import Network
from tests.support.pulsar import PING
from tests.support.tcp import CLIENT, SERVER, kinds, pings, swap_last_two


def test_the_captures_loss_is_one_hole_and_no_retransmission(network, talk):
    for _ in range(3):
        talk.client.packet("PA", PING, advance=len(PING), seen_by=[SERVER])
        talk.server.ack()
        network.wait(0.1)
    talk.client.send(PING, PING, PING)
    t = network.tables(CLIENT)
    assert (kinds(t), pings(t), t.connections["missed_bytes"][0]) == (["HOLE"], 3, 3 * len(PING))


def test_acknowledgements_that_keep_coming_before_their_data_are_no_loss(network, talk):
    for _ in range(40):
        talk.client.send(PING)
        swap_last_two(network)
        network.wait(0.0096)
    t = network.tables()
    assert (kinds(t), pings(t)) == ([], 40)


def test_a_snap_length_is_no_loss(network, talk):
    talk.client.send(bytes(1000))
    t = network.tables(snap=154)
    assert (kinds(t), t.connections.loc[0, ["cut_bytes", "missed_bytes"]].tolist()) == ([], [900, 0])


def test_bytes_that_the_receiver_still_asks_for_are_not_the_captures_loss():
    network = Network()
    connection = network.connect("10.2.0.100", "10.1.0.10:6650")
    connection.client.send(bytes(1400), lost=True)
    connection.client.send(bytes(10))
    assert network.tables("10.1.0.10").connections["missed_bytes"].tolist() == [0]
