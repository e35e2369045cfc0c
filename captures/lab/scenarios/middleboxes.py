"""Paths that are not plain IPv4: a TCP proxy, a NAT, a narrow link, IPv6. Each is recorded healthy, then at fault."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

from agent_process import Agent
from cluster import Cluster, small_cluster
from lab import Lab, Scenario
from net import ipv6_of

# Below the 30 s between the pings of clients and brokers.
IDLE_S = 20
PROXY = "10.1.0.50"
HAPROXY = """
global
  maxconn 200
  nbthread 1
  log stdout format raw daemon
defaults
  mode tcp
  log global
  option tcplog
  timeout connect 5s
  timeout client {idle_s}s
  timeout server {idle_s}s
frontend pulsar
  bind :6650
  use_backend v1 if {{ src 10.2.0.101 }}
  default_backend v2
backend v1
  server broker1 10.1.0.10:6650 send-proxy check inter 3s
backend v2
  server broker1 10.1.0.10:6650 send-proxy-v2 check inter 2s
"""


@contextmanager
def _captures(lab: Lab, case: str, **filters: str) -> Iterator[None]:
    """Record `CASE-HOST.pcap` on each host. Its filter keeps apart the cases that run side by side."""
    with ExitStack() as stack:
        for host, bpf in filters.items():
            stack.enter_context(lab.capture(host, f"{case}-{host}.pcap", bpf=bpf))
        yield


def _attach(app: Agent, topic: str) -> None:
    app.consumer(f"{topic}-reader", topic=topic, subscription="billing", type="Shared")
    app.producer(f"{topic}-writer", topic=topic)


def _start_haproxy(lab: Lab, idle_s: int) -> subprocess.Popen[bytes]:
    settings = lab.net.logs / f"haproxy-{idle_s}.cfg"
    settings.write_text(HAPROXY.format(idle_s=idle_s))
    return lab.net.start("proxy", f"haproxy -db -f {settings}", settings.stem)


def haproxy(lab: Lab) -> None:
    """HAProxy sends the PROXY protocol, both versions, and checks health. Then its timeouts fall below the pings."""
    lab.net.host("proxy", PROXY)
    proxy = _start_haproxy(lab, 3600)
    url = f"pulsar://{PROXY}:6650"
    cluster = small_cluster(lab.net, haProxyProtocolEnabled="true", advertisedListeners=f"front:{url}")
    apps = {
        topic: lab.app(cluster, language, f"10.2.0.{n}", url=url)
        for n, (topic, language) in enumerate({"orders": "java", "invoices": "python", "clicks": "go"}.items(), 100)
    }
    points = dict.fromkeys(("app100", "app101", "proxy", "broker1"), "tcp port 6650")
    with _captures(lab, "healthy", **points):
        for topic, app in apps.items():
            _attach(app, topic)
            app.send(f"{topic}-writer", count=30, gap_ms=50)
        time.sleep(35)
        for topic, app in apps.items():
            app.send(f"{topic}-writer", count=10, gap_ms=50)
        time.sleep(1)
        for topic, app in apps.items():
            lab.note_topic(cluster, topic)
            app.close("c")
    proxy.terminate()
    proxy.wait()
    _start_haproxy(lab, IDLE_S)
    time.sleep(3)
    with _captures(lab, "idle", **points):
        for topic, app in apps.items():
            app.client("c", url=url)
            _attach(app, topic)
        apps["clicks"].begin("send", "clicks-writer", count=80, gap_ms=1000)
        for pause in (12, 66, 1):
            for topic in ("orders", "invoices"):
                lab.facts[f"{topic} before {pause} s"] = apps[topic].send(f"{topic}-writer", count=3)
            time.sleep(pause)


def nat_and_narrow_link(lab: Lab) -> None:
    """Clients behind a NAT, and behind a link with a small MTU. Then the NAT forgets, and ICMP is dropped.

    A forgotten flow is reset, as Linux does by itself, or meets silence.
    """
    lab.net.narrow_zone(mtu=1400)
    lab.net.nat("10.2.0.100-10.2.0.101", "10.1.0.2")
    lab.net.nat("10.2.0.102", "10.1.0.3")
    lab.net.drop("ip daddr 10.1.0.3", hook="input")
    lab.net.drop("ip saddr 10.2.0.102 ct state new tcp flags & syn == 0")
    cluster = small_cluster(lab.net)
    reset, busy = lab.app(cluster, "java", "10.2.0.100"), lab.app(cluster, "go", "10.2.0.101")
    silenced = lab.app(cluster, "python", "10.2.0.102")
    discovering, writer = lab.app(cluster, "python", "10.3.0.110"), lab.app(cluster, "java", "10.3.0.111")
    reader, near = lab.app(cluster, "go", "10.3.0.112"), lab.app(cluster, "python", "10.1.0.113")
    pulsar = "tcp port 6650"
    with (
        _captures(lab, "nat", app100=pulsar, app101=pulsar, broker1=f"{pulsar} and host 10.1.0.2"),
        _captures(lab, "discovery", app110=f"{pulsar} or icmp", broker1="host 10.3.0.110"),
    ):
        for topic, app, size in (("orders", reset, 100), ("clicks", busy, 100), ("photos", discovering, 6000)):
            _attach(app, topic)
            app.send(f"{topic}-writer", count=40, size=size, gap_ms=100)
            time.sleep(1)
            lab.note_topic(cluster, topic)
        for app in (reset, discovering):
            app.close("c")
    lab.net.forget_after(IDLE_S)
    for router in ("fw", "far"):
        lab.net.drop("icmp type destination-unreachable", router, "output")
    with (
        _captures(lab, "nat-reset", app100=pulsar, broker1=f"{pulsar} and host 10.1.0.2"),
        _captures(lab, "nat-silent", app102=pulsar, broker1=f"{pulsar} and host 10.1.0.3"),
        _captures(lab, "black-hole", app111=pulsar, app112=pulsar, broker1=f"{pulsar} and not net 10.1.0.2/31"),
    ):
        busy.begin("send", "clicks-writer", count=110, gap_ms=1000)
        reset.client("c", url=cluster.url)
        _attach(reset, "orders")
        _attach(silenced, "invoices")
        writer.producer("scanner", topic="scans")
        reader.consumer("viewer", topic="pages", subscription="viewers", type="Shared")
        near.producer("printer", topic="pages")
        for size in (100, 6000):
            writer.begin("send", "scanner", count=5, size=size, gap_ms=200)
            near.send("printer", count=5, size=size, gap_ms=200)
            reset.send("orders-writer", count=2)
            silenced.send("invoices-writer", count=2)
            time.sleep(10)
        time.sleep(100)


def ipv6(lab: Lab) -> None:
    """Clients, broker and bookies speak IPv6. Then the firewall before one bookie and one client forgets idle flows."""
    lab.net.firewall(7200)
    url = f"pulsar://[{ipv6_of('10.1.0.10')}]:6650"
    cluster = Cluster(lab.net, ["10.1.0.21", "10.2.0.22"], ["10.1.0.10"], advertisedListeners=f"six:{url}")
    lab.net.host("app100", "10.1.0.100")
    lab.net.host("app101", "10.2.0.101")
    lab.net.add_ipv6()
    # A bookie's id is HOST:PORT, so it goes by name.
    names = {ipv6_of(address): host for host, address in cluster.bookies.items()}
    cluster.bookies = {host: host for host in cluster.bookies}
    hosts = lab.net.logs / "hosts"
    hosts.write_text(
        "".join(f"{a} {n}\n" for a, n in {**names, "127.0.0.1": f"localhost {socket.gethostname()}"}.items())
    )
    with mock.patch.dict(os.environ, _JAVA_OPTIONS=f"-Djava.net.preferIPv4Stack=false -Djdk.net.hosts.file={hosts}"):
        cluster.start()
        near, far = lab.app(cluster, "go", url=url), lab.app(cluster, "java", "10.2.0.101", url=url)
    ticker = lab.app(cluster, "go", url=url)
    points = dict.fromkeys(("app101", "broker1", "bookie2"), "tcp port 6650 or tcp port 3181")
    with _captures(lab, "healthy", **points):
        for topic, app in (("orders", near), ("clicks", far)):
            _attach(app, topic)
            app.send(f"{topic}-writer", count=60, gap_ms=50)
            time.sleep(1)
            lab.note_topic(cluster, topic)
    ticker.producer("heartbeat", topic="heartbeat")
    lab.net.forget_after(IDLE_S)
    # Flows that lie idle would keep the old timeout.
    lab.net.run("fw", f"conntrack -U -f ipv6 -p tcp -t {IDLE_S}")
    with _captures(lab, "idle", **points):
        ticker.begin("send", "heartbeat", count=1000, gap_ms=3000)
        # Not the Go client, whose TCP keep-alives would hold the path open.
        far.send("clicks-writer", count=3)
        for pause in (12, 28, 30):
            lab.facts[f"orders before {pause} s"] = near.send("orders-writer", count=3)
            time.sleep(pause)


SCENARIOS = {
    "haproxy": Scenario(haproxy, expected=["idle-drop"]),
    "nat-narrow-link": Scenario(nat_and_narrow_link, expected=["idle-drop", "idle-drop", "packet-loss", "packet-loss"]),
    "ipv6": Scenario(ipv6, expected=["idle-drop", "idle-drop"]),
}
