"""All that `analyze` found, and all that it looked at."""

from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network, ip_network

from pcapflow.model.errors import InputError
from pcapflow.model.finding import Finding, NotChecked
from pcapflow.model.words import clock, duration

SCHEMA_VERSION = 1
_MOMENT_NS = 10**9


Zone = tuple[str, IPv4Network | IPv6Network]


def parse_zone(text: str) -> Zone:
    name, _, network = (part.strip() for part in text.partition("="))
    try:
        if name:
            return name, ip_network(network, strict=False)
    except ValueError:
        pass
    raise InputError(f"the zone {text!r} is not NAME=CIDR, such as east=10.1.0.0/24")


@dataclass(frozen=True)
class Options:
    """What the user knows and the capture does not, and what they want to hear of."""

    firewall_timeout_s: float | None = None
    zones: tuple[Zone, ...] = ()  # a name may have several networks
    select: tuple[str, ...] = ()  # names of rules; none means all
    ignore: tuple[str, ...] = ()


@dataclass(frozen=True)
class PointSummary:
    """One capture point."""

    files: tuple[str, ...]
    packets: int
    connections: int
    first_time_ns: int | None
    last_time_ns: int | None
    seen: str  # who was talking, and how much, in a sentence
    quality: tuple[str, ...]  # what the capture lacks, in a sentence each


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...]  # each cause, worst first, followed by what it explains
    not_checked: tuple[NotChecked, ...]
    checked: tuple[str, ...]  # rules that could look everywhere
    left_out: tuple[str, ...]  # rules that were not asked for
    captures: tuple[PointSummary, ...]
    selection: str = ""  # what the findings were narrowed to, in words
    hidden_findings: int = 0  # by that
    host_names: dict[str, str] = field(default_factory=dict)  # by address

    def when(self, finding: Finding) -> str:
        """A finding's start and end in words. One that touches the capture's edge may reach beyond it."""
        start_ns, end_ns = finding.scope.start_ns, finding.scope.end_ns
        file = finding.evidence[0].file
        point = next(point for point in self.captures if file in point.files)
        if end_ns - start_ns < _MOMENT_NS:
            return f"{clock(start_ns)} UTC."
        early = " (the capture's start)" if start_ns - (point.first_time_ns or 0) < _MOMENT_NS else ""
        late = " (the capture's end)" if (point.last_time_ns or 0) - end_ns < _MOMENT_NS else ""
        return f"{clock(start_ns)}{early} to {clock(end_ns)} UTC{late}, {duration((end_ns - start_ns) / 1e9)}."

    def consequences(self, cause: Finding) -> list[Finding]:
        """What it explains, directly or in turn."""
        direct = [finding for finding in self.findings if finding.caused_by == cause.id]
        return [finding for first in direct for finding in (first, *self.consequences(first))]
