"""What `diff` found."""

from dataclasses import dataclass
from enum import StrEnum

from pcapflow.model.finding import Severity
from pcapflow.model.metrics import Unit
from pcapflow.model.report import PointSummary


class Status(StrEnum):
    """In the order of a report."""

    REMAINING = "remaining"
    NEW = "new"
    UNTESTED = "untested"  # not found again, by a capture that could not have shown it
    GONE = "gone"


@dataclass(frozen=True)
class Figure:
    """One of a finding's metrics. None on a side that has no such finding."""

    name: str
    before: float | None
    after: float | None
    unit: Unit


@dataclass(frozen=True)
class Change:
    status: Status
    rule: str
    severity: Severity  # this and the title are the later finding's, if there is one
    title: str
    before_id: str | None
    after_id: str | None
    figures: tuple[Figure, ...]
    notes: tuple[str, ...]  # what the status rests on, in a sentence each
    caused_by: str | None  # the id of the finding that explains it

    @property
    def is_fault(self) -> bool:
        """As `analyze` counts them."""
        return self.caused_by is None and self.severity is not Severity.INFO


@dataclass(frozen=True)
class Comparison:
    changes: tuple[Change, ...]
    before: tuple[PointSummary, ...]
    after: tuple[PointSummary, ...]

    @property
    def distinct(self) -> list[Change]:
        """Of findings that have become one, only the first."""
        first: dict[tuple[Status, str | None], Change] = {}
        for change in self.changes:
            first.setdefault((change.status, change.after_id or change.before_id), change)
        return list(first.values())
