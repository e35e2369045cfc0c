"""Sentences that the report for a terminal and the postmortem share. They are not yet printable."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath

from pcapflow.model.finding import Evidence, Finding
from pcapflow.model.report import PointSummary, Report
from pcapflow.model.words import count, listing, period

# More names of rules than this are counted rather than listed. The JSON has them all.
_FEW = 14
_PORT_FILTER = re.compile(r"'tcp port \d+(?: or tcp port \d+)*'$")


def all_clear(report: Report) -> tuple[str, bool]:
    """The verdict where no fault was found, and whether it is an all-clear."""
    if report.hidden_findings:
        return "No fault seen in the selection.", False
    if (
        any(gap.blind for gap in report.not_checked)
        or any(point.partial for point in report.captures)
        or not report.checked
        or report.left_out
        or report.unread
    ):
        return "No fault seen, but not everything could be checked.", False
    return "No fault seen.", True


def checked(report: Report) -> str:
    names = f": {listing(report.checked, _FEW)}" if 0 < len(report.checked) <= _FEW else ""
    return f"{count(len(report.checked), 'rule')} could look at all of it{names}."


def kinship(faults: list[Finding]) -> str:
    """To follow the count of faults. One firewall on two paths is found twice."""
    return " Those of one rule may share a cause." * (len({fault.rule for fault in faults}) < len(faults))


def narrowing(report: Report) -> str:
    hidden = count(report.hidden_findings, "finding") if report.hidden_findings else "no finding"
    return f"Narrowed to {report.selection}, which hides {hidden}. Figures are of the whole capture."


def anonymity(report: Report) -> list[str]:
    return ["Anonymized: addresses and names are stand-ins. Times, ports and counts are real."] * bool(
        report.anonymized
    )


def place(item: Evidence, report: Report) -> str:
    """A packet's number, with as much of its file's name as it takes to find it."""
    return f"{item.packet} of {short_name(item.file, report)}" if several_files(report) else str(item.packet)


def several_files(report: Report) -> bool:
    return sum(len(point.files) for point in report.captures) > 1


def short_name(file: str, report: Report) -> str:
    """Without its folder, unless that tells it from another."""
    names = [PurePath(other).name for point in report.captures for other in point.files]
    return PurePath(file).name if len(set(names)) == len(names) else file


def of_point(text: str, point: PointSummary, report: Report) -> str:
    """With the point's files in front, where there are several points."""
    return f"{listing(point.files, most=2)}: {text}" if len(report.captures) > 1 else text


def gaps(report: Report, under_heading: bool = False) -> Iterator[str]:
    """Under a heading that says "not checked", the lines need not."""
    rules: defaultdict[tuple[str, str, bool], list[str]] = defaultdict(list)
    for gap in sorted(report.not_checked, key=lambda gap: not gap.blind):
        label = "Partly checked" if any(finding.rule == gap.rule for finding in report.findings) else "Not checked"
        # Several capture points can give one reason, each with a next step of its own.
        if gap.rule not in (names := rules[label, gap.reason, gap.blind]):
            names.append(gap.rule)
    for (label, reason, blind), names in rules.items():
        # What the capture hides is spelt out. What it merely lacks need not be.
        listed = listing(names, most=len(names) if blind else 4)
        bare = under_heading and label == "Not checked"
        yield f"{listed}: {reason}." if bare else f"{label} ({reason}): {listed}."


def not_read(report: Report) -> list[str]:
    strays = [f"Skipped, as they are not captures: {listing(report.strays, _FEW)}."] if report.strays else []
    return [*(f"Not read: {line}." for line in report.unread), *strays]


def left_out(report: Report) -> list[str]:
    return [f"Left out by --select or --ignore: {listing(report.left_out, most=6)}."] if report.left_out else []


def next_steps(report: Report) -> list[str]:
    """Steps that differ only in tcpdump's ports become one, with the ports of them all."""
    ports: defaultdict[str, set[int]] = defaultdict(set)
    for gap in sorted(report.not_checked, key=lambda gap: not gap.blind):
        step = _PORT_FILTER.sub("", gap.next_step)
        ports[step].update(map(int, re.findall(r"\d+", gap.next_step.removeprefix(step))))
    return [step + _port_filter(own) for step, own in ports.items() if step]


def _port_filter(ports: set[int]) -> str:
    return f"'{' or '.join(f'tcp port {port}' for port in sorted(ports))}'" if ports else ""


def read(point: PointSummary, report: Report) -> str:
    facts = [count(point.packets, "packet"), count(point.connections, "connection")]
    if point.first_time_ns is not None and point.last_time_ns is not None:
        facts.append(period(point.first_time_ns, point.last_time_ns))
    source = f" {listing(point.files, most=2)}:" if len(report.captures) > 1 or len(point.files) > 1 else ""
    return f"Read{source} {'; '.join(facts)}."
