"""Faults of the network between brokers, bookies and clients."""

import time
from functools import partial
from typing import Any

from agent_process import Agent
from cluster import Cluster, small_cluster
from lab import Lab, Scenario, sleep_until


def idle_bookie_connections(
    lab: Lab,
    idle_s: int,
    pauses: list[int],
    verdict: str = "drop",
    keepalive_s: int = 0,
    late_start: bool = False,
    options: str = "-i eth0",
    **settings: Any,
) -> None:
    """Two of three bookies sit behind a firewall. Each topic is written once, and again after its own pause."""
    lab.net.firewall(idle_s, verdict)
    cluster = Cluster(lab.net, ["10.1.0.21", "10.2.0.22", "10.2.0.23"], ["10.1.0.10"], **settings)
    if keepalive_s:
        for host in (*cluster.brokers, *cluster.bookies):
            lab.net.run(host, f"sysctl -qw net.ipv4.tcp_keepalive_time={keepalive_s}")
    cluster.start()
    cluster.admin("PUT", "namespaces/public/ops")
    cluster.admin(
        "POST",
        "namespaces/public/ops/persistence",
        {
            "bookkeeperEnsemble": 3,
            "bookkeeperWriteQuorum": 3,
            "bookkeeperAckQuorum": 2,
            "managedLedgerMaxMarkDeleteRate": 1,
        },
    )
    app, ticker = lab.app(cluster), lab.app(cluster, address="10.1.0.101")

    def first_writes() -> None:
        for pause in pauses:
            app.producer(f"orders-{pause}", topic=f"orders-{pause}", timeout_s=100)
        ticker.producer("heartbeat", topic="public/ops/heartbeat")

    if late_start:
        first_writes()
        ticker.send("heartbeat", count=1)
    with lab.capture("broker1", options=options), lab.capture("bookie2"), lab.capture("bookie3"):
        if not late_start:
            first_writes()
        for pause in pauses:
            app.send(f"orders-{pause}", count=3)
        start = time.time()
        ticker.begin("send", "heartbeat", count=100000, gap_ms=5000)
        for pause in pauses:
            sleep_until(start + pause)
            lab.facts[f"publish to orders-{pause}"] = app.send(f"orders-{pause}", count=3)
        lab.facts["ensembles"] = [
            line for line in (lab.net.logs / "broker1.log").read_text().splitlines() if "New Ensemble" in line
        ]
        ticker.process.kill()
        app.close("c")
        cluster.servers["broker1"].terminate()
        time.sleep(45)
        for host in cluster.bookies:
            lab.facts[f"{host} connections after the broker stopped"] = len(
                lab.net.run(host, f"ss -Htn state established sport = :{cluster.bookie_port}").splitlines()
            )


def _across_the_firewall(lab: Lab, language: str, **client: Any) -> tuple[Cluster, Agent]:
    cluster = small_cluster(lab.net)
    return cluster, lab.app(cluster, language, "10.2.0.100", **client)


def pings_too_rare(lab: Lab, language: str, idle_s: int) -> None:
    """The firewall's timer is shorter than the 30 s between pings."""
    lab.net.firewall(idle_s)
    _, app = _across_the_firewall(lab, language)
    with lab.capture("app100"), lab.capture("broker1"):
        app.consumer("billing", topic="invoices", subscription="billing", type="Shared")
        app.producer("shop", topic="invoices")
        for pause in (idle_s // 3, idle_s * 2 // 3, 200):
            app.send("shop", count=2)
            time.sleep(pause)


def lost_fins(lab: Lab, language: str, clients: int) -> None:
    cluster, app = _across_the_firewall(lab, language)
    lab.net.drop("ip saddr 10.2.0.100 tcp flags & fin == fin")
    with lab.capture("app100"), lab.capture("broker1"):
        for n in range(clients):
            app.client(f"job-{n}", url=cluster.url)
            app.producer(f"report-{n}", client=f"job-{n}", topic="reports")
            app.send(f"report-{n}", count=3)
            app.close(f"job-{n}")
        time.sleep(25)


def lost_resets(lab: Lab) -> None:
    """A bookie restarts; its resets never arrive, so the broker goes on writing to sockets that are gone."""
    cluster = Cluster(lab.net, ["10.1.0.21", "10.2.0.22"], ["10.1.0.10"]).start()
    app = lab.app(cluster)
    lab.net.drop("tcp sport 3181 tcp flags & (rst | fin) != 0")
    with lab.capture("broker1"), lab.capture("bookie2"):
        app.producer("shop", topic="orders", timeout_s=100)
        app.send("shop", count=20, gap_ms=100)
        cluster.servers["bookie2"].terminate()
        cluster.servers["bookie2"].wait()
        cluster.start_bookie("bookie2")
        time.sleep(10)
        lab.facts["publish"] = app.send("shop", count=5)
        time.sleep(5)


def firewall_failover(lab: Lab, language: str) -> None:
    """The firewall loses its state while connections are busy, and resets them. No timer is involved."""
    lab.net.firewall(7200, "reject with tcp reset")
    _, app = _across_the_firewall(lab, language)
    with lab.capture("app100"), lab.capture("broker1"):
        app.consumer("billing", topic="invoices", subscription="billing", type="Shared")
        app.producer("shop", topic="invoices")
        app.begin("send", "shop", count=300, gap_ms=50)
        for _ in range(2):
            time.sleep(5)
            lab.net.run("fw", "conntrack -F")
        lab.facts["publish"] = app.reply()
        time.sleep(2)
    lab.facts["received"] = app.received()


def packet_loss(lab: Lab, language: str, percent: int) -> None:
    cluster, app = _across_the_firewall(lab, language)
    for host in ("app100", "broker1"):
        lab.net.run(host, "ethtool -K eth0 tso off gso off gro off")
    with lab.capture("app100"), lab.capture("broker1"):
        app.consumer("billing", topic="invoices", subscription="billing", type="Shared")
        app.producer("shop", topic="invoices")
        lab.net.drop(f"numgen random mod 100 < {percent}")
        lab.facts["publish"] = app.send("shop", count=600, size=3000, gap_ms=20)
        time.sleep(5)
        lab.note_topic(cluster, "invoices")


_INCIDENT = partial(idle_bookie_connections, idle_s=1200, pauses=[300, 600, 900, 1140, 1260, 1500])
SCENARIOS = {
    "firewall-idle": Scenario(_INCIDENT, expected=["idle-drop"]),
    "firewall-idle-fixed": Scenario(partial(_INCIDENT, keepalive_s=900), expected=[]),
    "firewall-reset": Scenario(
        partial(idle_bookie_connections, idle_s=240, pauses=[60, 220, 260, 330], verdict="reject with tcp reset"),
        expected=["idle-drop"],
    ),
    "firewall-failover": Scenario(partial(firewall_failover, language="java"), expected=["reset-injected"]),
    "pings-too-rare": Scenario(partial(pings_too_rare, language="java", idle_s=20), expected=["idle-drop"]),
    "lost-fins": Scenario(partial(lost_fins, language="java", clients=5), expected=["fin-lost"]),
    "lost-resets": Scenario(lost_resets, expected=["reset-lost"]),
    "packet-loss": Scenario(partial(packet_loss, language="java", percent=3), expected=["packet-loss"]),
}
