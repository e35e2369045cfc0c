"""Paths and servers that fail for a while, amid healthy traffic."""

import signal
import time
from functools import partial

from cluster import small_cluster
from lab import Lab, Scenario


def lossy_nat_and_black_hole(lab: Lab, percent: int, mtu: int) -> None:
    """One client is behind a NAT that loses its packets for some seconds. Another's large packets never arrive."""
    cluster = small_cluster(lab.net)
    lab.net.nat("10.2.0.100", "10.1.0.2")
    lossy, narrow = lab.app(cluster, "go", "10.2.0.100"), lab.app(cluster, "python", "10.2.0.101")
    for host in ("app100", "app101", "broker1"):
        lab.net.run(host, "ethtool -K eth0 tso off gso off gro off")
    lab.net.drop(f"ip saddr 10.2.0.101 meta length > {mtu}")
    lossy.producer("shop", topic="orders")
    narrow.producer("scans", topic="scans")
    with lab.capture("app100"), lab.capture("app101"), lab.capture("broker1"):
        lossy.begin("send", "shop", count=700, size=200, gap_ms=25)
        narrow.send("scans", count=10, size=100, gap_ms=100)
        narrow.begin("send", "scans", count=2, size=4000)
        time.sleep(4)
        with lab.net.dropping(f"ip saddr 10.2.0.100 numgen random mod 100 < {percent}"):
            time.sleep(8)
        lab.facts["publish"] = lossy.reply()


def pause_then_outage(lab: Lab, language: str, pause_s: int, outage_s: int) -> None:
    """The broker stands still, recovers, and is later cut off from its client for a while."""
    cluster = small_cluster(lab.net)
    app = lab.app(cluster, language, "10.2.0.100")
    app.producer("shop", topic="orders")
    with lab.capture("app100"), lab.capture("broker1"):
        app.begin("send", "shop", count=(pause_s + outage_s + 12) * 10, gap_ms=100)
        time.sleep(3)
        cluster.servers["broker1"].send_signal(signal.SIGSTOP)
        time.sleep(pause_s)
        cluster.servers["broker1"].send_signal(signal.SIGCONT)
        time.sleep(4)
        with lab.net.dropping("meta l4proto tcp"):
            time.sleep(outage_s)
        lab.facts["publish"] = app.reply()


SCENARIOS = {
    "nat-loss-black-hole": Scenario(
        partial(lossy_nat_and_black_hole, percent=8, mtu=1400), expected=["packet-loss", "packet-loss"]
    ),
    "pause-then-outage": Scenario(
        partial(pause_then_outage, language="python", pause_s=5, outage_s=8),
        expected=["peer-unreachable", "server-stalled"],
    ),
}
