"""A broker is killed, and another must recover the ledgers that it left open."""

import time
from functools import partial
from typing import Any

from cluster import Cluster
from lab import Lab, Scenario

from .storage import BOOKIES, TWO_BROKERS, steady_orders


def broker_killed(lab: Lab, language: str, victims: list[str], **settings: Any) -> None:
    """The victims get SIGKILL. broker1 takes over once ZooKeeper has given broker2 up."""
    cluster = Cluster(lab.net, BOOKIES, TWO_BROKERS, **settings).start()
    steady_orders(lab, cluster, language)
    with lab.capture("broker1", bpf="tcp"), lab.capture("broker2", bpf="tcp"), lab.capture("app100"):
        time.sleep(15)
        lab.facts["killed"] = time.time()
        for host in victims:
            cluster.servers[host].kill()
        time.sleep(100)
    lab.facts["failed recoveries"] = cluster.log_lines("broker1", "Failed to open ledger")


SCENARIOS = {
    "broker-killed": Scenario(partial(broker_killed, language="java", victims=["broker2"]), expected=["broker-died"]),
    # With an ack quorum of 1, a recovery needs every bookie of the ledger.
    "recovery-blocked": Scenario(
        partial(broker_killed, language="go", victims=["broker2", "bookie3"], managedLedgerDefaultAckQuorum=1),
        expected=["bookie-errors", "broker-died"],
    ),
}
