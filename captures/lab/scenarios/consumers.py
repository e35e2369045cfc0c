"""Ways in which messages reach consumers unevenly, late, repeatedly or never, and their healthy look-alikes."""

from __future__ import annotations

import time
from typing import Any

from cluster import small_cluster
from record import Lab


def subscription(
    lab: Lab,
    language: str,
    kind: str,
    workers: list[dict[str, Any]],
    send: dict[str, Any],
    *,
    producer: dict[str, Any] | None = None,
    latecomers: list[dict[str, Any]] | None = None,
    send_again: dict[str, Any] | None = None,
    partitions: int = 0,
    watch_s: int = 8,
    topic: str = "tasks",
    **settings: Any,
) -> None:
    """Workers subscribe, each from its own host, and a producer sends. Latecomers join; it may then send again."""
    cluster = small_cluster(lab.net, **settings)
    if partitions:
        cluster.admin("PUT", f"persistent/public/default/{topic}/partitions", partitions)
    source, everyone = lab.app(cluster, language), workers + (latecomers or [])
    apps = [lab.app(cluster, language, f"10.1.0.{101 + n}") for n in range(len(everyone))]

    def join(first: int, last: int) -> None:
        for n in range(first, last):
            apps[n].consumer(f"worker-{n + 1}", topic=topic, subscription="work", type=kind, **everyone[n])

    with lab.capture("broker1"):
        join(0, len(workers))
        source.producer("scheduler", topic=topic, **(producer or {}))
        source.send("scheduler", **send)
        time.sleep(1)
        join(len(workers), len(everyone))
        if send_again:
            source.send("scheduler", **send_again)
        time.sleep(watch_s)
        lab.note_topic(cluster, topic, partitions)
    lab.facts["handed to the application"] = {name: count for app in apps for name, count in app.received().items()}


def keys(distinct: int, hot: int = 0) -> list[str]:
    """A cycle of `distinct` keys, with one more key `hot` times after each."""
    return [key for n in range(distinct) for key in [f"canary-key-{n}"] + ["canary-key-hot"] * hot]
