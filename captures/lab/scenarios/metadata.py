"""A broker that loses its session with ZooKeeper."""

import signal
import time
from functools import partial
from typing import Any

from cluster import Cluster
from lab import Lab, Scenario

from .storage import BOOKIES, TWO_BROKERS, steady_orders, stutter


def full_disk_then_lost_session(lab: Lab, victim: str, session_ms: int, cut_s: int) -> None:
    """Two unrelated faults: a bookie turns read-only, and later ZooKeeper cannot hear the broker."""
    cluster = Cluster(lab.net, BOOKIES, ["10.1.0.10"], small_disks=True, metadataStoreSessionTimeoutMillis=session_ms)
    cluster.start()
    app = lab.app(cluster, "go")
    cluster.admin("PUT", "persistent/public/default/orders/partitions", 5)
    app.producer("shop", topic="orders")
    with lab.capture("broker1", bpf="tcp"):
        app.begin("send", "shop", count=300, gap_ms=100)
        time.sleep(4)
        cluster.fill_disk(victim)
        time.sleep(10)
        lab.net.nft("zk", "table inet cut { chain i { type filter hook input priority 0; ip saddr 10.1.0.10 drop; }; }")
        time.sleep(cut_s)
        lab.net.run("zk", "nft delete table inet cut")
        time.sleep(12)


def stutter_then_paused_broker(lab: Lab, victim: str, session_ms: int, pause_s: int, **settings: Any) -> None:
    """A bookie that every publish needs keeps pausing briefly. Later the broker pauses for longer than its session."""
    cluster = Cluster(lab.net, BOOKIES[:2], ["10.1.0.10"], metadataStoreSessionTimeoutMillis=session_ms, **settings)
    app = lab.app(cluster.start(), "python")
    app.producer("shop", topic="orders")
    with lab.capture("broker1", bpf="tcp"):
        app.begin("send", "shop", count=400, gap_ms=70)
        time.sleep(4)
        stutter(cluster, victim, 0.25, 16)
        app.reply()
        cluster.servers["broker1"].send_signal(signal.SIGSTOP)
        time.sleep(pause_s)
        cluster.servers["broker1"].send_signal(signal.SIGCONT)
        time.sleep(6)


def session_expires(lab: Lab) -> None:
    """Twice broker2 loses its session: in a pause, and then cut off from ZooKeeper, while broker1 takes its topics."""
    cluster = Cluster(lab.net, BOOKIES[:2], TWO_BROKERS).start()
    steady_orders(lab, cluster, "go")
    with lab.capture("broker2", "paused-broker2.pcap", bpf="tcp"), lab.capture("zk", "paused-zk.pcap", bpf="port 2181"):
        time.sleep(15)
        cluster.servers["broker2"].send_signal(signal.SIGSTOP)
        # ZooKeeper's own reply shows only now: a few seconds later, the client would give the session up unasked.
        cluster.await_log("zk", "Expiring session")
        cluster.servers["broker2"].send_signal(signal.SIGCONT)
        time.sleep(30)
    with (
        lab.capture("broker1", "cut-broker1.pcap", bpf="tcp"),
        lab.capture("broker2", "cut-broker2.pcap", bpf="tcp"),
        lab.capture("zk", "cut-zk.pcap", bpf="port 2181"),
    ):
        time.sleep(15)
        expired = len(cluster.log_lines("zk", "Expiring session"))
        lab.net.nft("zk", "table inet cut { chain i { type filter hook input priority 0; ip saddr 10.1.0.11 drop; }; }")
        cluster.await_log("zk", "Expiring session", expired + 1)
        newcomer = lab.app(cluster, "go", "10.1.0.101")
        newcomer.consumer("audit", topic="orders", subscription="audit", type="Shared", may_fail=True)
        time.sleep(10)
        lab.net.run("zk", "nft delete table inet cut")
        time.sleep(35)
    lab.facts["expired"] = cluster.log_lines("zk", "Expiring session")


SCENARIOS = {
    "session-expires": Scenario(session_expires, expected=["peer-unreachable", "server-stalled"]),
    "full-disk-lost-session": Scenario(
        partial(full_disk_then_lost_session, victim="bookie2", session_ms=6000, cut_s=11),
        expected=["bookie-errors", "metadata-session-lost"],
    ),
    "stutter-paused-broker": Scenario(
        partial(
            stutter_then_paused_broker,
            victim="bookie1",
            session_ms=8000,
            pause_s=14,
            bookkeeperUseV2WireProtocol="false",
        ),
        expected=["metadata-session-lost", "slow-bookie"],
    ),
}
