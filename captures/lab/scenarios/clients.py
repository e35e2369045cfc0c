"""Faults between a client and its broker."""

import signal
import time
from functools import partial

from cluster import small_cluster
from lab import Lab, Scenario


def client_per_message(lab: Lab, language: str, count: int, close: bool) -> None:
    cluster = small_cluster(lab.net)
    careless, careful = lab.app(cluster, language), lab.app(cluster, "go", "10.1.0.101")
    with lab.capture("broker1"):
        careful.producer("steady", topic="events")
        careful.begin("send", "steady", count=100, gap_ms=300)
        for n in range(count):
            careless.client(f"c{n}", url=cluster.url)
            careless.producer(f"once-{n}", client=f"c{n}", topic="events")
            careless.send(f"once-{n}", count=1)
            if close:
                careless.close(f"c{n}")
            time.sleep(0.1)
        careful.reply()
        time.sleep(0 if close else 35)
        lab.facts["open from 10.1.0.100"] = len(
            lab.net.run("broker1", "ss -Htn state established dst 10.1.0.100").splitlines()
        )


def unreachable_advertised_address(lab: Lab, language: str, advertised: str) -> None:
    """The broker answers on 10.1.0.10 but advertises an address that the client cannot reach."""
    lab.net.nft("fw", "table inet fw { chain f { type filter hook forward priority 0; ip daddr 10.1.0.99 drop; }; }")
    cluster = small_cluster(lab.net, advertisedAddress=advertised)
    if advertised != "localhost":
        lab.net.run("broker1", f"ip addr add {advertised}/24 dev eth0")
    app = lab.app(cluster, language, "10.2.0.100", timeout_s=20, connect_s=5)
    with lab.capture("app100"):
        lab.facts["producer"] = app.producer("shop", topic="orders", may_fail=True)


def full_accept_queue(lab: Lab, backlog: int, clients: int) -> None:
    """The broker stands still while more clients arrive than its listen queue holds."""
    cluster = small_cluster(lab.net)
    cluster.servers["broker1"].terminate()
    cluster.servers["broker1"].wait()
    lab.net.run("broker1", f"sysctl -qw net.core.somaxconn={backlog}")
    cluster.start_broker("broker1")
    cluster.await_broker("broker1")
    apps = [lab.app(cluster, "go", connect_s=30) for _ in range(clients)]
    with lab.capture("broker1"):
        apps[0].producer("first", topic="orders")
        cluster.servers["broker1"].send_signal(signal.SIGSTOP)
        for n, app in enumerate(apps[1:]):
            app.begin("producer", f"shop-{n}", topic="orders")
        time.sleep(9)
        cluster.servers["broker1"].send_signal(signal.SIGCONT)
        lab.facts["replies"] = [app.reply() for app in apps[1:]]
    lab.facts["kernel"] = lab.net.run("broker1", "nstat -asz TcpExtListenOverflows").split()[1:3]


def broker_pause(lab: Lab, language: str, pause_s: int, size: int) -> None:
    """The broker's process stands still, as in a long garbage collection. Its kernel goes on acknowledging."""
    cluster = small_cluster(lab.net)
    lab.net.run("broker1", "sysctl -qw net.ipv4.tcp_rmem='4096 131072 262144'")
    app = lab.app(cluster, language)
    with lab.capture("app100"):
        app.producer("shop", topic="orders")
        app.begin("send", "shop", count=(pause_s + 8) * 20, size=size, gap_ms=50)
        time.sleep(4)
        cluster.servers["broker1"].send_signal(signal.SIGSTOP)
        time.sleep(pause_s)
        cluster.servers["broker1"].send_signal(signal.SIGCONT)
        lab.facts["publish"] = app.reply()


def wrong_protocol(lab: Lab, language: str) -> None:
    cluster = small_cluster(lab.net)
    healthy = lab.app(cluster, "go", "10.1.0.101")
    app = lab.app(cluster, language, url=cluster.url.replace("pulsar:", "pulsar+ssl:"), timeout_s=5)
    with lab.capture("broker1"):
        healthy.producer("steady", topic="orders")
        healthy.send("steady", count=10)
        lab.facts["tls"] = app.producer("shop", topic="orders", may_fail=True)
        lab.net.run("app101", "for n in 1 2 3; do curl --noproxy '*' -s http://10.1.0.10:6650/metrics || true; done")


def refused_requests(lab: Lab, language: str) -> None:
    """A second instance keeps asking for a producer name and an exclusive subscription that the first holds."""
    cluster = small_cluster(lab.net)
    first, second = lab.app(cluster, language), lab.app(cluster, language, "10.1.0.101", timeout_s=3)
    with lab.capture("broker1"):
        first.producer("shop", topic="orders")
        first.consumer("billing-1", topic="orders", subscription="billing", type="Exclusive")
        first.send("shop", count=10)
        for _ in range(6):
            lab.facts["producer"] = second.producer("shop", topic="orders", may_fail=True)
            lab.facts["consumer"] = second.consumer(
                "billing-2", topic="orders", subscription="billing", type="Exclusive", may_fail=True
            )
            time.sleep(1)


def deduplicated_sends(lab: Lab) -> None:
    """A restarted producer counts from 0 again under its old name; the broker discards its messages."""
    cluster = small_cluster(lab.net, brokerDeduplicationEnabled="true")
    app = lab.app(cluster)
    with lab.capture("broker1"):
        for count in (40, 50):
            app.producer("shop", topic="orders")
            app.send("shop", count=count, first_sequence=0, gap_ms=20)
            app.close("shop")
        lab.facts["entries stored"] = cluster.admin("GET", "persistent/public/default/orders/internalStats")[
            "entriesAddedCounter"
        ]


SCENARIOS = {
    "connection-leak": Scenario(
        partial(client_per_message, language="java", count=150, close=False), expected=["connection-leak"]
    ),
    "connection-churn": Scenario(
        partial(client_per_message, language="python", count=150, close=True), expected=["connection-churn"]
    ),
    "advertised-address": Scenario(
        partial(unreachable_advertised_address, language="java", advertised="10.1.0.99"),
        expected=["lookup-unreachable"],
    ),
    "accept-queue": Scenario(partial(full_accept_queue, backlog=4, clients=20), expected=["server-stalled"]),
    "broker-pause": Scenario(
        partial(broker_pause, language="java", pause_s=12, size=5000), expected=["server-stalled"]
    ),
    "wrong-protocol": Scenario(partial(wrong_protocol, language="java"), expected=["wrong-protocol"]),
    "refused-requests": Scenario(partial(refused_requests, language="java"), expected=["server-errors"]),
    "deduplicated-sends": Scenario(deduplicated_sends, expected=["sends-discarded"]),
}
