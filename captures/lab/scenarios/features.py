"""Pulsar's optional features, side by side on one cluster. Each has a client host and a capture named after it."""

import base64
import hmac
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from agent_process import Agent
from cluster import Cluster, small_cluster
from lab import Lab, Scenario

from .consumers import keys

_TOKEN_KEY = b"the lab signs its tokens with this key"
_SETTINGS: dict[str, Any] = {
    "transactionCoordinatorEnabled": "true",
    "authenticationEnabled": "true",
    "authenticationProviders": "org.apache.pulsar.broker.authentication.AuthenticationProviderToken",
    "tokenSecretKey": f"data:;base64,{base64.b64encode(_TOKEN_KEY).decode()}",
    "authenticationRefreshCheckSeconds": 4,
    "anonymousUserRole": "guest",
}
# Long enough for the rules about stalls, holes and uneven shares to have their chance.
_SECONDS = 45
_STEADY = {"count": _SECONDS * 8, "gap_ms": 125, "size": 24}


@dataclass(frozen=True)
class Feature:
    run: Callable[..., None]  # takes the cluster, and an agent for each language
    languages: tuple[str, ...] = ("java",)


def side_by_side(lab: Lab, features: dict[str, Feature]) -> None:
    """The broker's own capture includes what it says to itself, as transaction coordinator and compactor."""
    cluster = small_cluster(lab.net, **_SETTINGS)
    apps = {
        name: [lab.app(cluster, language, f"10.1.0.{n}") for language in feature.languages]
        for n, (name, feature) in enumerate(features.items(), 101)
    }
    with ExitStack() as captures, ThreadPoolExecutor(len(features)) as pool:
        captures.enter_context(lab.capture("broker1", options="-i any"))
        runs = []
        for n, (name, feature) in enumerate(features.items(), 101):
            captures.enter_context(lab.capture(f"app{n}", f"{name}.pcap"))
            runs.append(pool.submit(feature.run, cluster, *apps[name]))
            time.sleep(3)  # Clients that all warm up at once starve the broker.
    for topic in cluster.admin("GET", "persistent/public/default"):
        if "__" not in topic:
            lab.note_topic(cluster, topic.rpartition("/")[2])
    lab.facts["received"] = {name: [app.received() for app in own] for name, own in apps.items()}
    for run in runs:
        run.result()


def _workers(app: Agent, topic: str, kind: str, count: int, **options: Any) -> None:
    for n in range(1, count + 1):
        app.consumer(f"{topic}-{kind}-{n}", topic=topic, subscription=kind.lower(), type=kind, **options)


def transactions(cluster: Cluster, app: Agent) -> None:
    """Every third is aborted. Two relays acknowledge within transactions, one individually and one cumulatively."""
    app.client("c", url=cluster.url, transactions=True)
    for kind, count in (("Shared", 2), ("Key_Shared", 2), ("Exclusive", 1)):
        _workers(app, "payments", kind, count)
    _workers(app, "ledger", "Failover", 2, on_message="cumulative")
    app.producer("till", topic="payments", timeout_s=0)
    for name, kind, how in (("posting", "Shared", "ack"), ("audit", "Exclusive", "cumulative")):
        app.producer(f"{name}-out", topic="ledger", timeout_s=0)
        relay = {"producer": f"{name}-out", "size": 5, "abort_every": 7, "on_message": how}
        app.relay(name, topic="payments", subscription=name, type=kind, **relay)
    app.transact("till", count=_SECONDS + 15, size=5, open_ms=600, abort_every=3)


def long_transaction(cluster: Cluster, app: Agent) -> None:
    """While it is open, nothing that is published after it began can be delivered."""
    app.client("c", url=cluster.url, transactions=True)
    _workers(app, "stock", "Shared", 2)
    app.producer("scanner", topic="stock")
    app.producer("stocktake", topic="stock", timeout_s=0)
    app.send("scanner", background=True, **_STEADY)
    time.sleep(10)
    app.transact("stocktake", count=1, size=5, open_ms=25_000)
    time.sleep(12)


def schemas(cluster: Cluster, app: Agent) -> None:
    for form in ("AVRO", "JSON"):
        app.record_consumer(f"reads-{form}", topic=form.lower(), subscription="any")
        app.records(f"writes-{form}", topic=form.lower(), format=form, background=form == "AVRO", **_STEADY)


def _write_token(path: Path, lifetime_s: int) -> None:
    def encoded(data: bytes) -> bytes:
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    claims = {"sub": "canary-role", "exp": int(time.time()) + lifetime_s}
    signed = b".".join(encoded(json.dumps(part).encode()) for part in ({"alg": "HS256"}, claims))
    draft = path.with_suffix(".draft")
    draft.write_bytes(signed + b"." + encoded(hmac.digest(_TOKEN_KEY, signed, "sha256")))
    draft.replace(path)


def token_refresh(cluster: Cluster, *apps: Agent, renewed: bool = True) -> None:
    """The broker asks for a new token soon after each expires. The first must outlast a slow start."""
    topic = "secured" if renewed else "locked"
    token = cluster.net.logs / f"{topic}.jwt"
    for n, app in enumerate(apps):
        _write_token(token, 30)
        app.client("c", url=cluster.url, token_file=str(token))
        app.consumer(f"guard-{n}", topic=topic, subscription="guards", type="Shared")
        app.producer(f"door-{n}", topic=topic, timeout_s=10)
        app.begin("send", f"door-{n}", **_STEADY)
    for _ in range(_SECONDS + 20):
        time.sleep(1)
        if renewed:
            _write_token(token, 10)
    for app in apps:
        app.reply()
        app.close("c")


def patterns(cluster: Cluster, app: Agent) -> None:
    """Two topics appear after the consumers, one of them partitioned, and one stays empty."""
    for topic in ("sensor-a", "sensor-quiet"):
        app.producer(topic, topic=topic)
    for n in (1, 2):
        app.consumer(f"watcher-{n}", pattern="persistent://public/default/sensor-.*", subscription="all", type="Shared")
    app.send("sensor-a", background=True, **_STEADY)
    time.sleep(15)
    cluster.admin("PUT", "persistent/public/default/sensor-c/partitions", 2)
    for topic in ("sensor-b", "sensor-c"):
        app.producer(topic, topic=topic)
        app.send(topic, count=150, gap_ms=100, size=24)


def readers(cluster: Cluster, app: Agent) -> None:
    """A reader and two subscriptions go back in time, again and again."""
    app.producer("journal", topic="history")
    app.send("journal", count=50, size=24)
    app.reader("replay", topic="history")
    app.reader("tail", topic="history")
    _workers(app, "history", "Key_Shared", 2)
    _workers(app, "history", "Exclusive", 1)
    app.send("journal", background=True, keys=keys(60), **_STEADY)
    for _ in range(6):
        time.sleep(7)
        for name in ("replay", "history-Key_Shared-1", "history-Exclusive-1"):
            app.seek(name, back_ms=9000)
        app.has_more("tail")
    time.sleep(4)


def compaction(cluster: Cluster, app: Agent, on_message: str = "cumulative") -> None:
    """Compacted twice. Most batches lose some of their messages, or all."""
    app.producer("prices", topic="prices", batch=7, batch_ms=400, codec="LZ4")
    app.send("prices", count=600, size=24, keys=keys(40, hot=2))
    for turn in (1, 2):
        cluster.admin("PUT", "persistent/public/default/prices/compaction")
        while cluster.admin("GET", "persistent/public/default/prices/compaction")["status"] == "RUNNING":
            time.sleep(1)
        app.table_view(topic="prices")
        app.reader(f"latest-{turn}", topic="prices", compacted=True)
        name = f"cache-{turn}"
        app.consumer(name, topic="prices", subscription=name, type="Failover", compacted=True, on_message=on_message)
        app.send("prices", count=160, gap_ms=125, size=24, keys=keys(25))


def delays(cluster: Cluster, app: Agent) -> None:
    """Some are due at once, some within the capture, and some in an hour."""
    _workers(app, "reminders", "Shared", 2)
    _workers(app, "reminders", "Key_Shared", 2)
    _workers(app, "tomorrow", "Shared", 2)
    _workers(app, "retries", "Shared", 2)
    for topic, delays_ms in (("tomorrow", [3_600_000]), ("retries", [25_000])):
        app.producer(topic, topic=topic)
        app.send(topic, background=True, delays_ms=delays_ms, **_STEADY)
    app.producer("reminders", topic="reminders")
    app.send("reminders", keys=keys(31), delays_ms=[0, 2000, 0, 20_000, 0, 3_600_000], **_STEADY)


def encryption(cluster: Cluster, app: Agent) -> None:
    private, public = (str(cluster.net.logs / f"{name}.pem") for name in ("private", "public"))
    cluster.net.run(
        "fw", f"openssl genrsa -traditional -out {private} 2048; openssl rsa -in {private} -pubout -out {public}"
    )
    _workers(app, "records", "Shared", 2, private_key=private)
    _workers(app, "patients", "Key_Shared", 3, private_key=private)
    app.producer("clinic", topic="records", public_key=public, batch=5, batch_ms=1000, codec="ZSTD")
    app.producer("ward", topic="patients", public_key=public, batch=5, batch_ms=1000, key_batches=True)
    app.send("clinic", background=True, **_STEADY)
    app.send("ward", keys=[key for key in keys(120) for _ in range(3)], **_STEADY)


def non_persistent(cluster: Cluster, *apps: Agent) -> None:
    """Such messages have no ids, and some clients never acknowledge them. One topic has no consumer."""
    ticks, unheard = (f"non-persistent://public/default/{name}" for name in ("ticks", "unheard"))
    for n, app in enumerate(apps):
        for kind in ("Shared", "Key_Shared", "Failover"):
            app.consumer(f"{kind}-{n}", topic=ticks, subscription=kind.lower(), type=kind, queue=100)
    apps[0].producer("void", topic=unheard)
    apps[0].send("void", background=True, **_STEADY)
    _publish_together(apps, ticks, count=_SECONDS * 3, gap_ms=333, size=24, keys=keys(135))


def old_clients(cluster: Cluster, *apps: Agent) -> None:
    cluster.admin("PUT", "persistent/public/default/legacy/partitions", 2)
    for n, app in enumerate(apps):
        for kind, how in (("Shared", "ack"), ("Key_Shared", "ack"), ("Failover", "cumulative")):
            app.consumer(f"{kind}-{n}", topic="legacy", subscription=kind.lower(), type=kind, on_message=how, queue=100)
    _publish_together(apps, "legacy", {"batch": 4, "key_batches": True, "codec": "LZ4"}, keys=keys(180), **_STEADY)


def _publish_together(apps: tuple[Agent, ...], topic: str, producer: dict[str, Any] | None = None, **send: Any) -> None:
    for n, app in enumerate(apps):
        app.producer(f"source-{n}", topic=topic, **producer or {})
        app.begin("send", f"source-{n}", **send)
    for app in apps:
        app.reply()


def cumulative_on_shared(cluster: Cluster, app: Agent) -> None:
    app.producer("jobs", topic="jobs")
    for name in ("homemade-1", "homemade-2"):
        app.bare_consumer(
            name, host=cluster.brokers["broker1"], protocol=15, topic="jobs", subscription="work", type="Shared"
        )
    app.send("jobs", **_STEADY)


def ancient_client(cluster: Cluster, app: Agent) -> None:
    """It is from before batches. One consumer is there when the first is published, and one comes later."""
    app.producer("bundles", topic="bundles", batch=4, batch_ms=600)
    for name in ("early", "late"):
        app.bare_consumer(
            name, host=cluster.brokers["broker1"], protocol=3, topic="bundles", subscription=name, type="Exclusive"
        )
        app.send("bundles", count=80, gap_ms=125, size=24)


def keyless(cluster: Cluster, app: Agent) -> None:
    """From 4.0 both dispatchers spread these over the consumers."""
    _workers(app, "clicks", "Key_Shared", 3)
    app.producer("clicks", topic="clicks")
    app.send("clicks", **_STEADY)


def incompatible_schema(cluster: Cluster, app: Agent) -> None:
    """The broker's refusals quote both schemas."""
    app.records("first", topic="typed", format="AVRO", count=4, gap_ms=10)
    for _ in range(5):
        app.records("second", topic="typed", format="AVRO", field="long", count=1, gap_ms=10, may_fail=True)
        time.sleep(2)


_EVERY_LANGUAGE = ("java", "python", "go")
_HEALTHY = {
    "transactions": Feature(transactions),
    "token-refresh": Feature(token_refresh, _EVERY_LANGUAGE),
    "long-transaction": Feature(long_transaction),
    "schemas": Feature(schemas),
    "patterns": Feature(patterns),
    "readers": Feature(readers),
    "compaction": Feature(compaction),
    "delays": Feature(delays),
    "encryption": Feature(encryption),
    "non-persistent": Feature(non_persistent, _EVERY_LANGUAGE),
    "keyless": Feature(keyless),
    "old-clients": Feature(old_clients, ("java-3.3", "python-3.2")),
}
_MISUSED = {
    "token-expired": Feature(partial(token_refresh, renewed=False)),
    "compacted-one-by-one": Feature(partial(compaction, on_message="ack")),
    "cumulative-on-shared": Feature(cumulative_on_shared),
    "ancient-client": Feature(ancient_client),
    "incompatible-schema": Feature(incompatible_schema),
}
SCENARIOS = {
    "healthy-features": Scenario(partial(side_by_side, features=_HEALTHY), expected=[]),
    "misused-features": Scenario(
        partial(side_by_side, features=_MISUSED),
        expected=["ack-hole", "ack-hole", "cumulative-ack-on-shared", "server-errors", "server-errors", "version-skew"],
    ),
}
