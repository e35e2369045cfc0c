"""A broker that loses ZooKeeper, and a bookie whose disk fills."""

import signal
import time
from functools import partial
from typing import Any

from cluster import Cluster
from lab import Lab, Scenario

from .storage import BOOKIES, stutter


def full_disk_then_lost_session(lab: Lab, victim: str, session_ms: int, cut_s: int) -> None:
    """Two unrelated faults: a bookie turns read-only, and later ZooKeeper cannot hear the broker."""
    cluster = Cluster(
        lab.net,
        BOOKIES,
        ["10.1.0.10"],
        bookie_settings={"diskCheckInterval": 1000},
        metadataStoreSessionTimeoutMillis=session_ms,
    )
    # Each `ip netns exec` has its own mounts, so only the victim sees this small disk, and it goes with the process.
    disk = lab.net.logs / victim / "ledgers"
    disk.mkdir(parents=True)
    start = lab.net.start
    mounted = f'sh -c "mount -t tmpfs -o size=64m disk {disk} && exec {{}}"'
    lab.net.start = lambda host, command, *more, **options: start(  # type: ignore[method-assign]
        host, mounted.format(command) if host == victim else command, *more, **options
    )
    cluster.start()
    app = lab.app(cluster, "go")
    cluster.admin("PUT", "persistent/public/default/orders/partitions", 5)
    app.producer("shop", topic="orders")
    with lab.capture("broker1", bpf="tcp"):
        app.begin("send", "shop", count=300, gap_ms=100)
        time.sleep(4)
        lab.net.run(victim, f"cat /dev/zero > /proc/{cluster.servers[victim].pid}/root{disk}/filler || true")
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


SCENARIOS = {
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
