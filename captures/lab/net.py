"""Two zones joined by a stateful firewall, all inside network namespaces with no uplink."""

from __future__ import annotations

import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def sh(command: str) -> str:
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout


def _gateway(address: str) -> str:
    return address.rsplit(".", 1)[0] + ".1"


def ipv6_of(address: str) -> str:
    """The IPv6 address that goes with one of the lab's IPv4 addresses. It is as long as real ones are."""
    _, zone, _, number = address.split(".")
    return f"fd12:3456:789a:{zone}:5054:ff:fe00:{number}"


class Net:
    """Zone 1 is 10.1.0.0/24, zone 2 is 10.2.0.0/24; the host `fw` routes between them."""

    def __init__(self, name: str, logs: Path) -> None:
        self.name, self.logs = name, logs
        self.hosts: list[str] = []
        self._ports: list[tuple[str, str, str]] = []
        self.processes: list[subprocess.Popen[bytes]] = []
        logs.mkdir(parents=True, exist_ok=True)

    def _build(self) -> None:
        for host in ("sw", "fw"):
            self._namespace(host)
        for zone in (1, 2):
            self._zone(zone, router="fw")

    def _zone(self, zone: int, router: str) -> None:
        self.run("sw", f"ip link add z{zone} type bridge; ip link set z{zone} up")
        self._plug(router, f"eth{zone}", f"10.{zone}.0.1")
        self.run(router, "sysctl -qw net.ipv4.ip_forward=1")

    def _namespace(self, host: str) -> None:
        sh(f"ip netns add {self.name}-{host}")
        self.hosts.append(host)
        self.run(host, "ip link set lo up")

    def _plug(self, host: str, device: str, address: str) -> None:
        port = f"{host}{device}"[-15:]
        sh(f"ip link add {device} netns {self.name}-{host} type veth peer name {port} netns {self.name}-sw")
        self.run("sw", f"ip link set {port} master z{address.split('.')[1]} up")
        self.run(host, f"ip addr add {address}/24 dev {device}; ip link set {device} up")
        self._ports.append((host, device, address))

    def host(self, host: str, address: str) -> None:
        self._namespace(host)
        self._plug(host, "eth0", address)
        self.run(host, f"ip route add 10.0.0.0/14 via {_gateway(address)}")

    def narrow_zone(self, mtu: int) -> None:
        """Add zone 3, 10.3.0.0/24. Its router `far` reaches `fw` by a link that carries `mtu` bytes a packet."""
        self._namespace("far")
        self._zone(3, router="far")
        sh(f"ip link add narrow netns {self.name}-fw type veth peer name narrow netns {self.name}-far")
        for router, own, other, beyond in (("fw", 1, 2, "10.3.0.0/24"), ("far", 2, 1, "10.0.0.0/14")):
            self.run(router, f"ip addr add 10.0.0.{own}/30 dev narrow; ip link set narrow mtu {mtu} up")
            self.run(router, f"ip route add {beyond} via 10.0.0.{other}")

    def add_ipv6(self) -> None:
        """Give every host so far, in zones 1 and 2, the `ipv6_of` its address too."""
        self.run("fw", "sysctl -qw net.ipv6.conf.all.forwarding=1")
        for host, device, address in self._ports:
            self.run(host, f"ip addr add {ipv6_of(address)}/64 dev {device} nodad")
            if host != "fw":
                self.run(host, f"ip route add fd12:3456:789a::/48 via {ipv6_of(_gateway(address))}")

    @contextmanager
    def dropping(self, match: str, host: str = "fw", hook: str = "forward") -> Iterator[None]:
        """`drop`, for a while."""
        table = self.drop(match, host, hook)
        yield
        self.run(host, f"nft delete table inet {table}")

    def drop(self, match: str, host: str = "fw", hook: str = "forward") -> str:
        """Drop the packets that an nftables expression matches. Returns the table that does so."""
        table = f"drop{time.monotonic_ns()}"
        self.nft(host, f"table inet {table} {{ chain c {{ type filter hook {hook} priority 0; {match} drop; }}; }}")
        return table

    def nat(self, inside: str, outside: str) -> None:
        """Let `fw` show the hosts `inside` to zone 1 as its own further address `outside`, with other ports."""
        self.run("fw", f"ip addr add {outside}/24 dev eth1")
        rule = f"ip saddr {inside} snat to {outside} random"
        self.nft("fw", f"table ip nat {{ chain c {{ type nat hook postrouting priority 100; {rule}; }}; }}")

    def firewall(self, idle_s: int, verdict: str = "drop") -> None:
        """Forget flows idle for `idle_s`; their later packets get `verdict` (`drop`, `reject with tcp reset`)."""
        self.nft(
            "fw",
            "table inet fw { chain f { type filter hook forward priority 0; "
            f"ct state invalid meta l4proto tcp {verdict}; }}; }}",
        )
        self.run("fw", "sysctl -qw net.netfilter.nf_conntrack_tcp_loose=0")
        self.forget_after(idle_s)

    def forget_after(self, idle_s: int) -> None:
        """Set the idle timeout of the firewall and the NAT. A flow takes it up with its next packet."""
        self.run("fw", f"sysctl -qw net.netfilter.nf_conntrack_tcp_timeout_established={idle_s}")

    def nft(self, host: str, rules: str) -> None:
        subprocess.run(
            ["ip", "netns", "exec", f"{self.name}-{host}", "nft", "-f", "-"], input=rules.encode(), check=True
        )

    def run(self, host: str, command: str) -> str:
        argv = ["ip", "netns", "exec", f"{self.name}-{host}", "sh", "-ec", command]
        done = subprocess.run(argv, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{host}: {command}: {done.stdout[-1500:]}{done.stderr[-3000:]}")
        return done.stdout

    def start(self, host: str, command: str, log: str, piped: bool = False) -> subprocess.Popen[bytes]:
        argv = ["ip", "netns", "exec", f"{self.name}-{host}", "sh", "-c", f"exec {command}"]
        with (self.logs / f"{log}.log").open("wb") as out:
            process = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE if piped else out, stderr=out
            )
        self.processes.append(process)
        return process

    @contextmanager
    def capture(self, host: str, path: Path, options: str = "-i eth0", bpf: str = "tcp") -> Iterator[None]:
        path.parent.mkdir(parents=True, exist_ok=True)
        process = self.start(
            host, f"tcpdump -Z root -n -B 65536 -U {options} -w {path} '{bpf}'", f"tcpdump-{path.stem}"
        )
        time.sleep(1)
        try:
            yield
        finally:
            time.sleep(1.5)
            process.send_signal(signal.SIGINT)
            process.wait()

    def __enter__(self) -> Net:
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
        for host in self.hosts:
            sh(f"ip netns del {self.name}-{host}")
