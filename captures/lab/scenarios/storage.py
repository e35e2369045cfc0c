"""Faults of bookies, and of replication between clusters."""

import re
import signal
import time
from functools import partial
from typing import Any

from cluster import Cluster, small_cluster
from lab import Lab, Scenario

THREE_COPIES: dict[str, Any] = {
    "managedLedgerDefaultEnsembleSize": 3,
    "managedLedgerDefaultWriteQuorum": 3,
    "managedLedgerDefaultAckQuorum": 2,
}
BOOKIES = ["10.1.0.21", "10.2.0.22", "10.2.0.23"]
TWO_BROKERS = ["10.1.0.10", "10.1.0.11"]


def steady_orders(lab: Lab, cluster: Cluster, language: str) -> None:
    """Five messages a second from now on, over enough partitions that every broker and bookie has some."""
    cluster.admin("PUT", "persistent/public/default/orders/partitions", 6)
    app = lab.app(cluster, language)
    app.consumer("billing", topic="orders", subscription="billing", type="Shared")
    app.producer("shop", topic="orders")
    app.begin("send", "shop", count=5000, gap_ms=200)


def disks_fill(lab: Lab) -> None:
    """One of three bookies turns read-only, and the spare steps in. Then a second does, until space is freed."""
    cluster = Cluster(lab.net, BOOKIES, ["10.1.0.10"], small_disks=True).start()
    steady_orders(lab, cluster, "python")
    with lab.capture("broker1", "spare-broker1.pcap"):
        time.sleep(10)
        cluster.fill_disk("bookie2")
        time.sleep(20)
    with lab.capture("broker1", "no-spare-broker1.pcap"), lab.capture("app100", "no-spare-app100.pcap"):
        time.sleep(10)
        cluster.fill_disk("bookie3")
        time.sleep(45)
        cluster.free_disk("bookie3")
        time.sleep(35)
    lab.facts["ensembles"] = cluster.log_lines("broker1", "New Ensemble")


def bookie_stops(lab: Lab, how: str, victim: str, **settings: Any) -> None:
    """Under steady writes one bookie's host vanishes (`unplug`), or only its process stands still (`freeze`)."""
    cluster = Cluster(lab.net, BOOKIES, ["10.1.0.10"], **settings).start()
    app = lab.app(cluster)
    cluster.admin("PUT", "persistent/public/default/orders/partitions", 6)
    with lab.capture("broker1"):
        app.producer("shop", topic="orders", timeout_s=100)
        app.begin("send", "shop", count=550, gap_ms=100)
        time.sleep(8)
        if how == "freeze":
            cluster.servers[victim].send_signal(signal.SIGSTOP)
        else:
            lab.net.nft(
                victim,
                "table inet off { chain i { type filter hook input priority 0; policy drop; }; "
                "chain o { type filter hook output priority 0; policy drop; }; }",
            )
        lab.facts["publish"] = app.reply()
    lab.facts["ensembles"] = cluster.log_lines("broker1", "New Ensemble")


def stutter(cluster: Cluster, host: str, pause_s: float, total_s: int) -> None:
    for _ in range(int(total_s / (pause_s + 0.2))):
        time.sleep(0.2)
        cluster.servers[host].send_signal(signal.SIGSTOP)
        time.sleep(pause_s)
        cluster.servers[host].send_signal(signal.SIGCONT)


def slow_bookie(lab: Lab, victim: str, pause_s: float, **settings: Any) -> None:
    """One of three bookies keeps pausing. The ack quorum of two hides that from producers."""
    cluster = Cluster(lab.net, BOOKIES, ["10.1.0.10"], **THREE_COPIES, **settings).start()
    app = lab.app(cluster)
    with lab.capture("broker1"):
        app.producer("shop", topic="orders")
        app.begin("send", "shop", count=1000, gap_ms=20)
        stutter(cluster, victim, pause_s, 20)
        lab.facts["publish"] = app.reply()


def reads_from_a_frozen_bookie(lab: Lab, victim: str, **settings: Any) -> None:
    """A consumer catches up on a backlog; reads sent to a silent bookie time out and are repeated elsewhere."""
    cluster = Cluster(lab.net, BOOKIES, ["10.1.0.10"], **THREE_COPIES, managedLedgerCacheSizeMB=0, **settings).start()
    app = lab.app(cluster)
    cluster.admin("PUT", "persistent/public/default/orders/partitions", 8)
    with lab.capture("broker1"):
        app.producer("shop", topic="orders")
        app.send("shop", count=800)
        app.consumer("audit", topic="orders", subscription="audit", type="Exclusive", queue=10, work_ms=10)
        time.sleep(2)
        cluster.servers[victim].send_signal(signal.SIGSTOP)
        time.sleep(50)
    lab.facts["received"] = app.received()


def replica_placement(lab: Lab, topics: int) -> None:
    """Two bookies a zone and no rack information: some ledgers keep both copies in one zone."""
    cluster = Cluster(lab.net, ["10.1.0.21", "10.1.0.24", "10.2.0.22", "10.2.0.23"], ["10.1.0.10"]).start()
    app = lab.app(cluster)
    with lab.capture("broker1"):
        for n in range(topics):
            app.producer(f"shop-{n}", topic=f"orders-{n}")
            app.send(f"shop-{n}", count=10)
    for n in range(topics):
        for ledger in cluster.admin("GET", f"persistent/public/default/orders-{n}/internalStats?metadata=true")[
            "ledgers"
        ]:
            lab.facts[f"orders-{n} ledger {ledger['ledgerId']}"] = re.findall(r"10\.\d\.0\.\d+", ledger["metadata"])


def geo_replication(lab: Lab, cut: bool) -> None:
    """East replicates to west. With `cut`, receipts are lost and the link is then reset, so east sends again."""
    lab.net.firewall(7200, "reject with tcp reset")
    east = small_cluster(lab.net, name="east", prefix="east")
    west = small_cluster(lab.net, "10.2.0.10", "10.2.0.21", name="west", prefix="west", zk="10.2.0.5")
    for here, there in ((east, west), (west, east)):
        here.admin(
            "PUT",
            f"clusters/{there.name}",
            {"serviceUrl": there.url.replace("pulsar", "http").replace("6650", "8080"), "brokerServiceUrl": there.url},
        )
        here.admin("POST", "tenants/public", {"allowedClusters": ["east", "west"]})
    for here in (east, west):
        here.admin("POST", "namespaces/public/default/replication", ["east", "west"])
    source, sink = lab.app(east), lab.app(west, address="10.2.0.101")
    with lab.capture("westbroker1"):
        sink.consumer("billing", topic="orders", subscription="billing", type="Exclusive")
        source.producer("shop", topic="orders")
        source.begin("send", "shop", count=200, gap_ms=50)
        if cut:
            time.sleep(4)
            lab.net.nft(
                "fw",
                "table inet cut { chain f { type filter hook forward priority 1; "
                "ip saddr 10.2.0.10 tcp sport 6650 ip length > 60 drop; }; }",
            )
            time.sleep(1.5)
            lab.net.run("fw", "conntrack -F; nft delete table inet cut")
        source.reply()
        time.sleep(5)
        lab.note_topic(west, "orders")
    lab.facts["sent"], lab.facts["received"] = 200, sink.received()


SCENARIOS = {
    "bookies-read-only": Scenario(disks_fill, expected=["bookie-errors"]),
    "bookie-vanishes": Scenario(partial(bookie_stops, how="unplug", victim="bookie2"), expected=["peer-unreachable"]),
    "bookie-frozen": Scenario(
        partial(bookie_stops, how="freeze", victim="bookie3", bookkeeperUseV2WireProtocol="false"),
        expected=["server-stalled"],
    ),
    "bookie-slow": Scenario(partial(slow_bookie, victim="bookie2", pause_s=0.6), expected=["slow-bookie"]),
    "read-failover": Scenario(partial(reads_from_a_frozen_bookie, victim="bookie2"), expected=["server-stalled"]),
    "replica-placement": Scenario(partial(replica_placement, topics=12), expected=[]),
    "geo-duplicates": Scenario(partial(geo_replication, cut=True), expected=["duplicate-messages"]),
}
