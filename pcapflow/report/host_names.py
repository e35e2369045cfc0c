"""Put hosts' names beside their addresses, in text, reports and tables."""

import re
from dataclasses import replace
from functools import partial

import pandas as pd

from pcapflow.model.finding import Finding
from pcapflow.model.report import Report
from pcapflow.model.selection import HostNames, split_endpoint
from pcapflow.model.text import printable

_ADDRESS_COLUMNS = ("client", "real_client", "server", "host", "bookie", "broker", "peer")
_ADDRESS = re.compile(
    r"(?<![\w.:])(\(?)(\d+(?:\.\d+){3}(?::\d+)?|\[[\da-f:]+\]:\d+|[\da-f]*:[\da-f]*:[\da-f:]*[\da-f])(#\d+)?(?![\w/]|[.:]\d)"
)


def named_report(report: Report) -> Report:
    """Subjects, filters and remedies keep bare addresses: they are pasted into other tools."""
    return replace(report, findings=tuple(_named_finding(finding, report.host_names) for finding in report.findings))


def named_table(table: pd.DataFrame, names: HostNames, beside: bool) -> pd.DataFrame:
    """Names stand `beside` addresses, or else in new columns such as `client_name`."""
    for column in table.columns.intersection(list(_ADDRESS_COLUMNS)) if names else ():
        own = table[column].astype("str")
        known = {at: names[host][0] for at in own.dropna().unique() if (host := split_endpoint(at)[0]) in names}
        name = own.map(known).astype("str")
        table = table.assign(**{column: (own + " (" + name + ")").fillna(own)} if beside else {f"{column}_name": name})
    return table


def named_text(words: str, names: dict[str, str]) -> str:
    """Each host is named once, and never inside a command."""
    unsaid = dict(names)

    def beside(found: re.Match[str]) -> str:
        line = words[words.rfind("\n", 0, found.start()) + 1 : found.start()]
        in_command = line.startswith("  ") or line.count("`") % 2
        name = None if in_command else unsaid.pop(split_endpoint(found[2])[0], None)
        return found[0] + printable("" if name is None else f", {name}" if found[1] else f" ({name})")

    return _ADDRESS.sub(beside, words)


def _named_finding(finding: Finding, names: dict[str, str]) -> Finding:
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
