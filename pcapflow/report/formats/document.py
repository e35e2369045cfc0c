"""The parts of a document, in no format. Text is printable and unescaped; `backticks` in it mark a command."""

from dataclasses import dataclass

from pcapflow.model.finding import Finding, Severity, Table


@dataclass(frozen=True)
class Paragraph:
    text: str
    label: str = ""  # stands before the text, in bold
    severity: Severity | None = None  # colours the label


@dataclass(frozen=True)
class Items:
    """A list with bullets."""

    items: tuple[str, ...]


@dataclass(frozen=True)
class Code:
    """Lines to keep as they are: settings, commands, or names in columns."""

    lines: tuple[str, ...]


@dataclass(frozen=True)
class Pictures:
    """Where a finding's charts and the ladder of its evidence belong."""

    finding: Finding


@dataclass(frozen=True)
class Overview:
    """Where the chart of the whole incident belongs."""

    findings: tuple[Finding, ...]


Block = Paragraph | Items | Table | Code | Pictures | Overview


@dataclass(frozen=True)
class Section:
    """It is part of the last section before it that has a lower level. The document's title has level 1."""

    title: str
    level: int
    anchor: str
    blocks: tuple[Block, ...]


@dataclass(frozen=True)
class Document:
    title: str
    sections: tuple[Section, ...]
