"""A real Pulsar cluster (ZooKeeper, bookies, brokers) on the hosts of a `Net`."""

from __future__ import annotations

import json
import subprocess
import time
from typing import Any

from installed import JAVA
from net import Net


class Cluster:
    """Hosts are named `zk`, `bookie1`... and `broker1`..., after `prefix`. Settings override each server's defaults."""

    def __init__(
        self,
        net: Net,
        bookies: list[str],
        brokers: list[str],
        *,
        name: str = "lab",
        prefix: str = "",
        zk: str = "10.1.0.5",
        bookie_settings: dict[str, Any] | None = None,
        **broker_settings: Any,
    ) -> None:
        self.net, self.name, self.prefix, self.zk = net, name, prefix, zk
        self.bookies = {f"{prefix}bookie{n}": address for n, address in enumerate(bookies, 1)}
        self.brokers = {f"{prefix}broker{n}": address for n, address in enumerate(brokers, 1)}
        self.bookie_settings, self.broker_settings = bookie_settings or {}, broker_settings
        self.bookie_port = self.bookie_settings.get("bookiePort", 3181)
        self.port = broker_settings.get("brokerServicePort", 6650)
        self.url = f"pulsar://{brokers[0]}:{self.port}"
        self.servers: dict[str, subprocess.Popen[bytes]] = {}
        for host, address in {f"{prefix}zk": zk, **self.bookies, **self.brokers}.items():
            net.host(host, address)

    def start(self) -> Cluster:
        host, store = f"{self.prefix}zk", f"zk:{self.zk}:2181"
        self._serve(
            host,
            "-Dzookeeper.admin.enableServer=false -Dzookeeper.forceSync=no "
            f"org.apache.zookeeper.server.ZooKeeperServerMain 2181 {self.net.logs}/{host}",
        )
        self._await(host, 2181)
        web = f"http://{next(iter(self.brokers.values()))}:8080"
        self.net.run(
            host,
            f"{JAVA} org.apache.pulsar.PulsarClusterMetadataSetup --cluster {self.name} --metadata-store {store} "
            f"--configuration-metadata-store {store} --web-service-url {web} --broker-service-url {self.url}",
        )
        for host in self.bookies:
            self.start_bookie(host)
        for host in self.bookies:
            self._await(host, self.bookie_port)
        for host in self.brokers:
            self.start_broker(host)
        for host in self.brokers:
            self.await_broker(host)
        return self

    def await_broker(self, host: str) -> None:
        while "messaging service is ready" not in (self.net.logs / f"{host}.log").read_text():
            self._breathe(host)

    def restart(self, host: str, down_s: float) -> None:
        """Stop a bookie or a broker gracefully, start it again, and wait until it serves."""
        self.servers[host].terminate()
        self.servers[host].wait()
        log = self.net.logs / f"{host}.log"
        log.rename(log.with_suffix(".before.log"))
        time.sleep(down_s)
        if host in self.bookies:
            self.start_bookie(host)
            self._await(host, self.bookie_port)
        else:
            self.start_broker(host)
            self.await_broker(host)

    def start_bookie(self, host: str) -> None:
        data = self.net.logs / host
        self._serve(
            host,
            "org.apache.bookkeeper.server.Main -c "
            + self._conf(
                host,
                {
                    "metadataServiceUri": f"zk+hierarchical://{self.zk}:2181/ledgers",
                    "advertisedAddress": self.bookies[host],
                    "journalDirectories": data / "journal",
                    "ledgerDirectories": data / "ledgers",
                    "journalSyncData": "false",
                    "journalPreAllocSizeMB": 1,
                    "diskUsageThreshold": 0.99,
                    "diskUsageWarnThreshold": 0.99,
                    "diskUsageLwmThreshold": 0.99,
                    "zkTimeout": 30000,
                    **self.bookie_settings,
                },
            ),
        )

    def start_broker(self, host: str) -> None:
        self._serve(
            host,
            "org.apache.pulsar.PulsarBrokerStarter --broker-conf "
            + self._conf(
                host,
                {
                    "clusterName": self.name,
                    "metadataStoreUrl": f"zk:{self.zk}:2181",
                    "advertisedAddress": self.brokers[host],
                    "brokerServicePort": 6650,
                    "webServicePort": 8080,
                    "brokerDeleteInactiveTopicsEnabled": "false",
                    "loadBalancerSheddingEnabled": "false",
                    "defaultRetentionTimeInMinutes": 600,
                    "defaultRetentionSizeInMB": 4096,
                    **self.broker_settings,
                },
            ),
        )

    def admin(self, method: str, path: str, body: Any = None) -> Any:
        """Call the admin API from the ZooKeeper host, so that it stays out of captures taken on clients."""
        data = "" if body is None else f"-H 'Content-Type: application/json' -d '{json.dumps(body)}'"
        url = f"http://{next(iter(self.brokers.values()))}:8080/admin/v2/{path}"
        reply = self.net.run(f"{self.prefix}zk", f"curl --noproxy '*' -sS -L --fail-with-body -X {method} {data} {url}")
        return json.loads(reply) if reply else None

    def _conf(self, host: str, settings: dict[str, Any]) -> str:
        path = self.net.logs / f"{host}.conf"
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return str(path)

    def _serve(self, host: str, arguments: str) -> None:
        self.servers[host] = self.net.start(host, f"{JAVA} {arguments}", host)

    def _await(self, host: str, port: int) -> None:
        while not self.net.run(host, f"ss -Hltn sport = :{port}"):
            self._breathe(host)

    def _breathe(self, host: str) -> None:
        if self.servers[host].poll() is not None:
            raise RuntimeError(f"{host} ended; see {self.net.logs / host}.log")
        time.sleep(0.5)


def small_cluster(net: Net, broker: str = "10.1.0.10", bookie: str = "10.1.0.21", **settings: Any) -> Cluster:
    """One broker and one bookie, started."""
    quorums: dict[str, Any] = {
        f"managedLedgerDefault{name}": 1 for name in ("EnsembleSize", "WriteQuorum", "AckQuorum")
    }
    return Cluster(net, [bookie], [broker], **quorums, **settings).start()
