"""Half an hour of planned work on a healthy cluster."""

import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from agent_process import Agent
from cluster import Cluster
from lab import Lab, Scenario, sleep_until

from .consumers import keys

BOTH_BROKERS = "pulsar://10.1.0.10:6650,10.1.0.11:6650"


def _note_load(lab: Lab) -> None:
    """A starved machine makes real stalls. A sleeper that wakes late tells them from faults."""
    while True:
        start = time.time()
        time.sleep(0.1)
        if (late := time.time() - start - 0.1) > 0.1:
            lab.facts.setdefault("sleeper woke late", []).append({"at": start, "late_s": round(late, 2)})


def _publish(lab: Lab, app: Agent, producer: str, busy: threading.Event, **send: Any) -> None:
    total = lab.facts[f"published by {producer}"] = {"sent": 0, "failed": 0, "slowest_s": 0}
    while busy.wait():
        reply = app.send(producer, count=10, **send)
        total["sent"] += 10
        total["failed"] += reply["failed"]
        total["slowest_s"] = max(total["slowest_s"], reply["slowest_s"])


def _deploy_worker(lab: Lab, cluster: Cluster, address: str) -> Agent:
    worker = lab.app(cluster, "python", address, url=BOTH_BROKERS)
    worker.consumer("billing-worker", topic="orders", subscription="billing", type="Shared")
    worker.consumer("audit-worker", topic="orders", subscription="audit", type="Failover")
    worker.consumer("ledger-worker", topic="accounts", subscription="ledger", type="Key_Shared")
    worker.consumer("refunds-worker", topic="refunds", subscription="refunds", type="Exclusive")
    return worker


def rolling_restarts(lab: Lab) -> None:
    """Light traffic with quiet spells. Each bookie, then each broker, restarts; then a consumer is redeployed."""
    cluster = Cluster(lab.net, [f"10.1.0.{21 + n}" for n in range(4)], ["10.1.0.10", "10.1.0.11"]).start()
    cluster.admin("PUT", "persistent/public/default/orders/partitions", 3)
    shop, bank = lab.app(cluster, "java", url=BOTH_BROKERS), lab.app(cluster, "go", "10.1.0.101", url=BOTH_BROKERS)
    shop.producer("shop", topic="orders")
    shop.consumer("ledger-shop", topic="accounts", subscription="ledger", type="Key_Shared")
    bank.producer("bank", topic="accounts")
    bank.consumer("billing-bank", topic="orders", subscription="billing", type="Shared")
    bank.consumer("audit-bank", topic="orders", subscription="audit", type="Failover")
    worker = _deploy_worker(lab, cluster, "10.1.0.102")

    def redeploy() -> None:
        worker.close("c")
        worker.process.terminate()
        time.sleep(10)
        _deploy_worker(lab, cluster, "10.1.0.103")

    busy = threading.Event()
    busy.set()
    for work in (
        partial(_note_load, lab),
        partial(_publish, lab, shop, "shop", busy, gap_ms=700),
        partial(_publish, lab, bank, "bank", busy, gap_ms=1100, keys=keys(10)),
    ):
        threading.Thread(target=work, daemon=True).start()
    plan: list[tuple[int, str, Callable[[], None]]] = [
        *(
            (90 + 140 * n, f"restart {host}", partial(cluster.restart, host, 10))
            for n, host in enumerate(cluster.bookies)
        ),
        (680, "quiet", busy.clear),
        (820, "busy", busy.set),
        (880, "restart broker1", partial(cluster.restart, "broker1", 10)),
        (1140, "restart broker2", partial(cluster.restart, "broker2", 10)),
        (1400, "redeploy", redeploy),
        (1500, "quiet", busy.clear),
        (1660, "busy", busy.set),
        (1770, "quiet", busy.clear),
    ]
    with (
        lab.capture("broker1", bpf="tcp"),
        lab.capture("broker2", options="-i eth0 -C 1", bpf="tcp"),
        lab.capture("app100"),
    ):
        start = time.time()
        for due_s, name, step in plan:
            sleep_until(start + due_s)
            note: dict[str, Any] = {"step": name, "start": time.time()}
            try:
                step()
            except RuntimeError as error:
                note["error"] = str(error)
            lab.facts.setdefault("steps", []).append({**note, "end": time.time(), "load": os.getloadavg()[0]})
        sleep_until(start + 1800)
    lab.note_topic(cluster, "orders", partitions=3)
    lab.note_topic(cluster, "accounts")


SCENARIOS = {"healthy-rolling-restarts": Scenario(rolling_restarts, expected=[])}
