"""tcpdump drops packets that the network delivered. A complete capture of the same traffic stands beside each."""

import signal
import time
from contextlib import ExitStack

from cluster import Cluster
from lab import Lab, Scenario

from .consumers import keys


def _bursts(lab: Lab, cluster: Cluster, name: str, stop_after: int = -1, loss_percent: int = 0) -> None:
    """`small` has room for eight packets, and misses some of each burst. `paused` twice misses all for seconds."""
    first_client = len(lab.net.processes)
    with ExitStack() as captures:
        captures.enter_context(lab.capture("broker1", f"{name}.pcap"))
        captures.enter_context(lab.capture("broker1", f"dropped/{name}-small.pcap", "-i eth0 -B 512 --immediate-mode"))
        captures.enter_context(lab.capture("broker1", f"dropped/{name}-paused.pcap", "-i eth0 -B 512"))
        paused = lab.net.processes[-1]
        mail, accounts = f"mail-{name}", f"accounts-{name}"
        for n, language in enumerate(("go", "python", "go"), 1):
            app = lab.app(cluster, language, f"10.1.0.{100 + n}")
            stops = stop_after if n == 2 else -1
            app.consumer(f"mailer-{n}", topic=mail, subscription="mail", type="Shared", queue=50, stop_after=stops)
            app.consumer(f"ledger-{n}", topic=accounts, subscription="ledger", type="Key_Shared")
            app.consumer(f"audit-{n}", topic=accounts, subscription="audit", type="Failover", on_message="cumulative")
        steady, bursty = lab.app(cluster, "go", "10.2.0.100"), lab.app(cluster, "go", "10.1.0.110")
        steady.producer("shop", topic=mail)
        bursty.producer("bank", topic=accounts)
        steady.begin("send", "shop", count=1500, gap_ms=40, size=20)
        lossy = f"ip saddr 10.2.0.100 numgen random mod 100 < {loss_percent} drop"
        if loss_percent:
            lab.net.nft("fw", f"table inet lossy {{ chain f {{ type filter hook forward priority 0; {lossy}; }}; }}")
        for burst in range(12):
            if burst in (2, 7):
                paused.send_signal(signal.SIGSTOP)
            if burst in (4, 11):
                paused.send_signal(signal.SIGCONT)
            if burst == 9:
                # A client comes, and another is born and dies, unseen by the paused tcpdump.
                visitor = lab.app(cluster, "go", "10.1.0.111")
                visitor.consumer("mailer-4", topic=mail, subscription="mail", type="Shared", queue=50)
                visitor.client("brief", url=cluster.url)
                visitor.producer("report", client="brief", topic=mail)
                visitor.send("report", count=5)
                visitor.close("brief")
            bursty.send("bank", count=150, size=20, keys=keys(150))
            time.sleep(4)
        steady.reply()
        time.sleep(2)
        for topic in (mail, accounts):
            lab.note_topic(cluster, topic)
    for kind in ("small", "paused"):
        lab.facts[f"{name}-{kind}"] = (lab.net.logs / f"tcpdump-{name}-{kind}.log").read_text().splitlines()[-3:]
    for process in lab.net.processes[first_client:]:
        process.kill()
    time.sleep(3)


def dropped_packets(lab: Lab) -> None:
    cluster = Cluster(lab.net, ["10.1.0.21", "10.1.0.22"], ["10.1.0.10"]).start()
    _bursts(lab, cluster, "stuck", stop_after=40)
    _bursts(lab, cluster, "healthy")
    _bursts(lab, cluster, "lossy", loss_percent=6)


SCENARIOS = {"tcpdump-drops": Scenario(dropped_packets, expected=["packet-loss", "stuck-consumer"])}
