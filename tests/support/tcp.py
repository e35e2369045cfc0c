"""What the tables say of TCP, in short, and the hosts of its tests."""

CLIENT, SERVER = "10.1.0.100", "10.1.0.10"


def kinds(t):
    return [kind for kind in t.events["kind"] if kind not in ("SYN", "SYN_ACK")]


def pings(t):
    return t.frame_counts["pulsar"].get("PING", 0)


def silences(t):
    return [(round(row.idle_s), row.breaker, row.repeats, row.answer) for row in t.silences.itertuples()]


def swap_last_two(network):
    (first, *one), (second, *other) = network.packets[-2:]
    network.packets[-2:] = (first, *other), (second, *one)
