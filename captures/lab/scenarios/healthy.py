"""Nothing is wrong in any of these."""

import time
from contextlib import ExitStack
from functools import partial
from typing import Any

from agent_process import Agent
from cluster import Cluster, small_cluster
from lab import Lab, Scenario

from .consumers import keys

LANGUAGES = ("java", "python", "go")
TOKEN = "canary-token"


def _mixed_work(lab: Lab, cluster: Cluster, apps: dict[str, Agent], count: int) -> None:
    """Every client produces with its own codec and consumes through every kind of subscription."""
    for language, app in apps.items():
        app.consumer(f"shared-{language}", topic="events", subscription="shared", type="Shared", queue=100)
        app.consumer(
            f"failover-{language}", topic="events", subscription="failover", type="Failover", on_message="cumulative"
        )
        app.consumer(f"keyed-{language}", topic="accounts", subscription="keyed", type="Key_Shared")
        app.consumer(f"files-{language}", topic="files", subscription=f"files-{language}", type="Exclusive")
    for (language, app), codec in zip(apps.items(), ("ZSTD", "SNAPPY", "LZ4"), strict=False):
        app.producer(f"events-{language}", topic="events", batch=5, batch_ms=20, codec=codec)
        app.producer(f"accounts-{language}", topic="accounts", batch=10, batch_ms=20, key_batches=True, codec="ZLIB")
        app.send(f"events-{language}", count=count, size=400, gap_ms=3)
        app.send(f"accounts-{language}", count=count, keys=keys(150), gap_ms=3)
    app = next(iter(apps.values()))
    app.producer("uploads", topic="files")
    app.send("uploads", count=4, size=100_000)
    time.sleep(3)
    for topic in ("events", "accounts", "files"):
        lab.note_topic(cluster, topic)


def mixed_clients(lab: Lab, count: int, languages: tuple[str, ...] = LANGUAGES, **settings: Any) -> None:
    """The same traffic saved in the ways that people capture it."""
    cluster = Cluster(lab.net, ["10.1.0.21", "10.1.0.22", "10.1.0.23"], ["10.1.0.10"], **settings).start()
    apps = {
        language: lab.app(cluster, language, f"10.2.0.{100 + n}", token=TOKEN) for n, language in enumerate(languages)
    }
    for host in ("broker1", "app100", "app101", "app102"):
        lab.net.run(host, "ethtool -K eth0 tso off gso off gro off")
    with ExitStack() as captures:
        for host, file, options in [
            ("broker1", "broker1.pcap", "-i eth0"),
            ("broker1", "snap-96.pcap", "-i eth0 -s 96"),
            ("broker1", "inbound-only.pcap", "-i eth0 -Q in"),
            ("broker1", "rotated.pcap", "-i eth0 -C 1 --time-stamp-precision nano"),
            ("fw", "router.pcap", "-i eth1"),
            ("fw", "router-any.pcap", "-i any"),
        ]:
            captures.enter_context(lab.capture(host, file, options))
        _mixed_work(lab, cluster, apps, count)
        for app in apps.values():
            app.close("c")


def routine_operations(lab: Lab, language: str, **settings: Any) -> None:
    """Redirects, chunks, a reader, an unload, a bookie restart, a broker stop, health checks, a quiet minute."""
    cluster = Cluster(lab.net, ["10.1.0.21", "10.2.0.22", "10.2.0.23"], ["10.1.0.10", "10.2.0.11"], **settings).start()
    cluster.admin("PUT", "persistent/public/default/orders/partitions", 4)
    app, java = lab.app(cluster, language), lab.app(cluster, address="10.1.0.101")
    lab.net.start(
        "app101", "sh -c 'for n in $(seq 40); do bash -c \"</dev/tcp/10.1.0.10/6650\"; sleep 2; done'", "health"
    )
    with lab.capture("broker1", bpf="tcp"), lab.capture("app100"):
        for n in (1, 2):
            app.consumer(f"billing-{n}", topic="orders", subscription="billing", type="Shared")
        app.consumer("quiet", topic="refunds", subscription="refunds", type="Shared")
        app.producer("shop", topic="orders")
        java.producer("uploads", topic="files", chunk=20_000)
        java.send("uploads", count=3, size=70_000)
        java.reader("indexer", topic="files")
        app.begin("send", "shop", count=500, gap_ms=60)
        time.sleep(5)
        cluster.admin("PUT", "namespaces/public/default/unload")
        time.sleep(8)
        cluster.servers["bookie3"].terminate()
        cluster.servers["bookie3"].wait()
        cluster.start_bookie("bookie3")
        time.sleep(8)
        cluster.servers["broker2"].terminate()
        lab.facts["publish"] = app.reply()
        time.sleep(65)
        app.close("c")


def overlay(lab: Lab, language: str) -> None:
    """Client and broker talk inside VXLAN; the capture is taken outside it, as on a Kubernetes node."""
    cluster = small_cluster(lab.net, advertisedAddress="10.3.0.10")
    app = lab.app(cluster, language, "10.2.0.100", url="pulsar://10.3.0.10:6650")
    for host, peer, inner in (("broker1", "10.2.0.100", "10.3.0.10"), ("app100", "10.1.0.10", "10.3.0.100")):
        lab.net.run(
            host,
            f"ip link add vx type vxlan id 1 remote {peer} dstport 8472 dev eth0; ip addr add {inner}/24 "
            "dev vx; ip link set vx up",
        )
    with (
        lab.capture("app100", "outer.pcap", bpf="udp"),
        lab.capture("app100", "inner.pcap", "-i vx"),
        lab.capture("app100", "both.pcap", "-i any", "ip"),
    ):
        _simple_work(lab, cluster, app)


def tls(lab: Lab, **settings: Any) -> None:
    key, certificate = lab.net.logs / "key.pem", lab.net.logs / "cert.pem"
    lab.net.run(
        "fw", f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -days 2 -keyout {key} -out {certificate}"
    )
    cluster = small_cluster(
        lab.net, brokerServicePortTls=6651, tlsKeyFilePath=key, tlsCertificateFilePath=certificate, **settings
    )
    app = lab.app(cluster, "go", url="pulsar+ssl://10.1.0.10:6651", token=TOKEN, keylog=str(lab.out / "keylog.txt"))
    with lab.capture("app100"):
        _simple_work(lab, cluster, app)


def _simple_work(lab: Lab, cluster: Cluster, app: Agent) -> None:
    app.consumer("billing", topic="orders", subscription="billing", type="Shared")
    app.producer("shop", topic="orders", batch=7, batch_ms=20)
    app.send("shop", count=300, size=3000, gap_ms=2)
    time.sleep(2)
    lab.note_topic(cluster, "orders")
    app.close("c")


def load(lab: Lab, rounds: int, size: int = 300, late_start: bool = False) -> None:
    """Small unbatched messages: many packets and frames to the byte. `late_start` captures the middle only."""
    cluster = Cluster(lab.net, ["10.1.0.21", "10.1.0.22"], ["10.1.0.10"]).start()
    apps = [lab.app(cluster, "go", f"10.1.0.{100 + n}") for n in range(4)]
    with ExitStack() as captures:
        if not late_start:
            captures.enter_context(lab.capture("broker1"))
        for n, app in enumerate(apps):
            app.consumer(f"shared-{n}", topic="events", subscription="shared", type="Shared")
            app.consumer(f"keyed-{n}", topic="accounts", subscription="keyed", type="Key_Shared")
        for n, app in enumerate(apps):
            app.producer(f"source-{n}", topic=("events", "accounts")[n % 2])
        for n, app in enumerate(apps):
            app.begin(
                "send", f"source-{n}", count=1000 * rounds, size=size, gap_ms=20 if late_start else 2, keys=keys(1000)
            )
        if late_start:
            time.sleep(5)
            with lab.capture("broker1"):
                time.sleep(3)
            return
        lab.facts["publish"] = [app.reply() for app in apps]
        time.sleep(3)
        for topic in ("events", "accounts"):
            lab.note_topic(cluster, topic)


_ENTRY_METADATA: dict[str, Any] = {
    "brokerEntryMetadataInterceptors": "org.apache.pulsar.common.intercept.AppendIndexMetadataInterceptor",
    "exposingBrokerEntryMetadataToClientEnabled": "true",
}
SCENARIOS = {
    "healthy-mixed": Scenario(partial(mixed_clients, count=600), expected=[]),
    "healthy-operations": Scenario(partial(routine_operations, language="java", **_ENTRY_METADATA), expected=[]),
    "healthy-overlay": Scenario(partial(overlay, language="go"), expected=[]),
    "healthy-tls": Scenario(tls, expected=[]),
    "healthy-mid-stream": Scenario(partial(load, rounds=2, size=2500, late_start=True), expected=[]),
    "load": Scenario(partial(load, rounds=45), expected=[]),
}
