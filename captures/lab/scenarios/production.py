"""Captures as they are taken in production: started late, amid healthy traffic, with more than one thing wrong."""

import time
from functools import partial
from typing import Any

from cluster import Cluster
from lab import Lab, Scenario

from .consumers import keys
from .storage import BOOKIES, THREE_COPIES, stutter


def two_faults(lab: Lab, languages: list[str], bad_worker: dict[str, Any], victim: str, **settings: Any) -> None:
    """The worker on 10.1.0.102 goes wrong 20 s into the capture. Later, and unrelated, a bookie stutters for 30 s."""
    cluster = Cluster(lab.net, BOOKIES, ["10.1.0.10"], **THREE_COPIES, **settings).start()
    cluster.admin("PUT", "persistent/public/default/accounts/partitions", 3)
    workers = [lab.app(cluster, language, f"10.1.0.{101 + n}") for n, language in enumerate(languages)]
    for n, app in enumerate(workers):
        app.consumer(
            f"mailer-{n + 1}",
            topic="mail",
            subscription="mail",
            type="Shared",
            queue=20,
            **(bad_worker if n == 1 else {}),
        )
        app.consumer(f"ledger-{n + 1}", topic="accounts", subscription="ledger", type="Key_Shared")
        app.consumer(f"audit-{n + 1}", topic="accounts", subscription="audit", type="Failover", on_message="cumulative")
    mail, accounts = lab.app(cluster, "java"), lab.app(cluster, "go", "10.2.0.110")
    mail.producer("shop", topic="mail")
    accounts.producer("bank", topic="accounts", batch=10, batch_ms=50, key_batches=True, codec="LZ4")
    mail.begin("send", "shop", count=10000, gap_ms=40, size=400)
    accounts.begin("send", "bank", count=20000, gap_ms=20, keys=keys(500))
    time.sleep(10)
    with lab.capture("broker1"):
        time.sleep(50)
        stutter(cluster, victim, 0.6, 30)
        time.sleep(40)
    for topic, partitions in (("mail", 0), ("accounts", 3)):
        lab.facts[f"stats of {topic}"] = cluster.admin(
            "GET",
            f"persistent/public/default/{topic}/{'partitioned-stats?perPartition=true' if partitions else 'stats'}",
        )


SCENARIOS = {
    "two-faults": Scenario(
        partial(two_faults, languages=["java", "go", "python"], bad_worker={"stop_after": 250}, victim="bookie3"),
        expected=["slow-bookie", "stuck-consumer"],
    ),
}
