"""All that `analyze` found, and all that it looked at."""

from dataclasses import dataclass

from pcapflow.model.finding import Finding, NotChecked

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class Options:
    """What the user knows and the capture does not."""

    firewall_timeout_s: float | None = None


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
    captures: tuple[PointSummary, ...]

    def consequences(self, cause: Finding) -> list[Finding]:
        """What it explains, directly or in turn."""
        direct = [finding for finding in self.findings if finding.caused_by == cause.id]
        return [finding for first in direct for finding in (first, *self.consequences(first))]
