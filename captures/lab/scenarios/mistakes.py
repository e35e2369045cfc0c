"""Several unrelated mistakes of clients at once, each on its own host."""

import time

from cluster import small_cluster
from lab import Lab, Scenario


def careless_clients(lab: Lab) -> None:
    """.100 leaks clients, .101 churns, .102 asks for a name that .103 holds, .104 speaks TLS, and a topic flaps."""
    cluster = small_cluster(lab.net)
    leaker, churner = lab.app(cluster, "python"), lab.app(cluster, "go", "10.1.0.101")
    second, holder = lab.app(cluster, "python", "10.1.0.102", timeout_s=3), lab.app(cluster, "go", "10.1.0.103")
    secure = lab.app(cluster, "python", "10.1.0.104", url=cluster.url.replace("pulsar:", "pulsar+ssl:"), timeout_s=3)
    tossed = lab.app(cluster, "go", "10.1.0.105")
    with lab.capture("broker1", bpf="tcp port 6650"):
        holder.producer("ledger", topic="accounts")
        tossed.producer("meter", topic="readings")
        tossed.begin("send", "meter", count=120, gap_ms=250)
        secure.begin("producer", "till", topic="sales")
        for n in range(40):
            for app in (leaker, churner):
                app.client(f"c{n}", url=cluster.url)
                app.producer(f"once-{n}-{app is leaker}", client=f"c{n}", topic="events")
                app.send(f"once-{n}-{app is leaker}", count=2)
            churner.close(f"c{n}")
            if n % 4 == 0:
                lab.facts["second"] = second.producer("ledger", topic="accounts", may_fail=True)
                cluster.admin("PUT", "persistent/public/default/readings/unload")
            time.sleep(0.6)
        lab.facts |= {"tls": secure.reply(), "readings": tossed.reply()}
        time.sleep(15)


def advertises_localhost(lab: Lab) -> None:
    """The client dials itself, and is refused."""
    cluster = small_cluster(lab.net, advertisedAddress="127.0.0.1")
    app = lab.app(cluster, "python", timeout_s=10)
    with lab.capture("app100", options="-i any"):
        lab.facts["producer"] = app.producer("shop", topic="orders", may_fail=True)


SCENARIOS = {
    "careless-clients": Scenario(
        careless_clients,
        expected=["connection-churn", "connection-leak", "reconnect-loop", "server-errors", "wrong-protocol"],
    ),
    "advertised-localhost": Scenario(advertises_localhost, expected=["lookup-unreachable"]),
}
