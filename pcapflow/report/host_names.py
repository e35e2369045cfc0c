"""Put hosts' names beside their addresses, in the parts of a report that people read."""

import re
from dataclasses import replace
from functools import partial

from pcapflow.model.finding import Finding
from pcapflow.model.report import Report
from pcapflow.model.selection import split_endpoint
from pcapflow.model.text import printable

_ADDRESS = re.compile(
    r"(?<![\w.:])(\(?)(\d+(?:\.\d+){3}(?::\d+)?|\[[\da-f:]+\]:\d+|[\da-f]*:[\da-f]*:[\da-f:]*[\da-f])(#\d+)?(?![\w/]|[.:]\d)"
)


def with_host_names(report: Report) -> Report:
    """Subjects, filters and remedies keep bare addresses: they are pasted into other tools."""
    return replace(report, findings=tuple(_named(finding, report.host_names) for finding in report.findings))


def named_text(words: str, names: dict[str, str]) -> str:
    """Each host is named once, and never inside a command."""
    unsaid = dict(names)

    def beside(found: re.Match[str]) -> str:
        line = words[words.rfind("\n", 0, found.start()) + 1 : found.start()]
        in_command = line.startswith("  ") or line.count("`") % 2
        name = None if in_command else unsaid.pop(split_endpoint(found[2])[0], None)
        return found[0] + printable("" if name is None else f", {name}" if found[1] else f" ({name})")

    return _ADDRESS.sub(beside, words)


def _named(finding: Finding, names: dict[str, str]) -> Finding:
    text = partial(named_text, names=names)
    table = finding.table
    return replace(
        finding,
        title=text(finding.title),
        harm=text(finding.harm),
        why=text(finding.why),
        table=table and replace(table, rows=tuple(tuple(map(text, row)) for row in table.rows)),
        evidence=tuple(replace(item, note=text(item.note)) for item in finding.evidence),
    )
