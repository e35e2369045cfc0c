"""A verdict, whole: a report needs nothing else, and no packets."""

from dataclasses import dataclass, field
from enum import StrEnum


class Severity(StrEnum):
    """Worst first."""

    CRITICAL = "critical"  # messages are lost, or stuck with no end in sight
    WARNING = "warning"  # it costs time or capacity, or is about to
    INFO = "info"  # needs no action

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


class Confidence(StrEnum):
    """Surest first."""

    CERTAIN = "certain"  # the packets allow no other reading
    LIKELY = "likely"  # another reading exists, and `doubt` names it
    POSSIBLE = "possible"  # another reading fits as well

    @property
    def rank(self) -> int:
        return list(Confidence).index(self)


@dataclass(frozen=True)
class Evidence:
    file: str
    packet: int
    time_ns: int
    note: str
    stream: int
    client: str
    server: str
    follow: bool = False  # the whole connection is worth a look
    from_client: bool | None = None  # who sent it. None where the tables do not say
    answered: bool | None = None  # by the other side's TCP, with an ACK or a RST. None where that is not known


@dataclass(frozen=True)
class Table:
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Remedy:
    """Each part is a paragraph, or empty. A line that starts with two spaces is a setting or a command, and is kept."""

    now: str = ""
    for_good: str = ""
    test: str = ""


@dataclass(frozen=True)
class Scope:
    """What a finding touches. Causes and capture points are matched by it."""

    start_ns: int
    end_ns: int
    hosts: tuple[str, ...] = ()  # addresses
    connections: tuple[str, ...] = ()  # `CLIENT>SERVER`
    sufferers: tuple[str, ...] = ()  # other connections, likewise, whose requests waited on those
    topics: tuple[str, ...] = ()
    subscriptions: tuple[str, ...] = ()  # `TOPIC SUBSCRIPTION`, or `? LABEL` where the names are unknown

    @property
    def named_subscriptions(self) -> set[str]:
        """Those that another capture would call by the same name."""
        return {name for name in self.subscriptions if not name.startswith("? ")}


@dataclass(frozen=True)
class Series:
    name: str
    x: tuple[float | str, ...]
    y: tuple[float, ...]


# The label of an x axis that a report may show as the time of day.
CAPTURE_TIME = "Seconds into the capture"


class Mark(StrEnum):
    POINTS = "points"
    LINES = "lines"
    STEPS = "steps"
    BARS = "bars"


@dataclass(frozen=True)
class Chart:
    """The picture that makes a finding obvious, in at most some hundred points. Labels carry units."""

    title: str
    mark: Mark
    x_label: str
    y_label: str
    series: tuple[Series, ...]
    band: tuple[float, float] | None = None  # a range of y to shade
    band_label: str = ""
    log: bool = False  # y spans orders of magnitude


@dataclass(frozen=True, kw_only=True)
class Finding:
    severity: Severity
    confidence: Confidence
    title: str  # one sentence: who does what
    subjects: tuple[str, ...]  # at fault, not those that suffer
    metrics: dict[str, float] = field(default_factory=dict)
    scope: Scope
    harm: str  # what it cost, in numbers. Lines as in `Remedy`
    table: Table | None = None
    why: str = ""  # the mechanism, where the title does not say it
    evidence: tuple[Evidence, ...]
    remedy: Remedy
    doubt: str = ""  # what else would look the same, and what would decide
    charts: tuple[Chart, ...] = ()
    # Filled in once all rules have run.
    rule: str = ""
    id: str = ""
    caused_by: str | None = None
    wireshark_filter: str = ""


@dataclass(frozen=True)
class NotChecked:
    """A rule could not look, or not everywhere."""

    reason: str  # a clause. Rules that give the same one are listed together
    next_step: str = ""  # the capture or option that would settle it
    # True if the capture's quality hides what happened. False if there was nothing to judge, or an option is needed.
    blind: bool = True
    rule: str = ""
