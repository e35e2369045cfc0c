"""A report for a terminal: verdict, harm, proof, what to change, what is still unknown."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePath

import click

from pcapflow.model.finding import Evidence, Finding, Severity
from pcapflow.model.report import PointSummary, Report
from pcapflow.model.text import printable
from pcapflow.model.words import clock, count, listing, period
from pcapflow.report.grid import grid
from pcapflow.report.host_names import with_host_names

_WIDTH = 100
_MARGIN = 7
# More names of rules than this are counted rather than listed. The JSON has them all.
_FEW = 14
COLOURS = {Severity.CRITICAL: "red", Severity.WARNING: "yellow", Severity.INFO: "cyan"}


def render_text(report: Report) -> str:
    """With colour codes, which `click.echo` removes where they are not wanted."""
    report = with_host_names(report)
    causes = [finding for finding in report.findings if finding.caused_by is None]
    serious = [finding for finding in causes if finding.severity != Severity.INFO]
    blocks = [] if serious else [_no_fault(report)]
    if report.selection:
        hidden = count(report.hidden_findings, "finding") if report.hidden_findings else "no finding"
        said = f"Narrowed to {report.selection}, which hides {hidden}. Figures are of the whole capture."
        blocks.append(_wrap(printable(said), _WIDTH))
    if len(serious) > 1:
        names = listing((rule + f" ({n})" * (n > 1) for rule, n in Counter(f.rule for f in serious).items()), most=8)
        blocks.append(_wrap(f"{len(serious)} separate faults: {names}.", _WIDTH))
    for finding in serious:
        blocks += _finding(finding, report)
    notes = [finding for cause in causes if cause not in serious for finding in (cause, *report.consequences(cause))]
    blocks.append(_labelled("Info", _in_brief(notes, report)))
    blocks.append(
        [
            *_not_checked(report),
            *_left_out(report),
            *(line for point in report.captures for line in _read(point, report)),
        ]
    )
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _wrap(text: str, width: int, first: str = "", rest: str = "") -> list[str]:
    """A line that starts with two spaces is a setting or a command, and stays whole."""
    lines: list[str] = []
    for paragraph in map(printable, text.split("\n")):
        indent = rest if lines else first
        if paragraph.startswith("  "):
            lines.append(indent + paragraph)
        else:
            # A number stays on the line of its unit. No NUL is left in printable text.
            glued = re.sub(r"(?<=\d) (?=(m?s|UTC)\b)", "\0", paragraph)
            wrapper = textwrap.TextWrapper(width, indent, rest, break_long_words=False, break_on_hyphens=False)
            lines += (line.replace("\0", " ") for line in wrapper.wrap(glued))
    return lines


def _labelled(label: str, lines: Iterable[str], margin: int = _MARGIN) -> list[str]:
    heading = click.style(label, bold=True) + " " * (margin - len(label))
    return [((" " * margin if index else heading) + line).rstrip() for index, line in enumerate(lines)]


def _section(label: str, *paragraphs: str) -> list[str]:
    return _labelled(label, _wrap("\n".join(filter(None, paragraphs)), _WIDTH - _MARGIN))


def _finding(finding: Finding, report: Report) -> Iterator[list[str]]:
    yield _headline(finding)
    yield [*_section("When", report.when(finding)), *_section("Harm", finding.harm)]
    if finding.table:
        rows = [[printable(cell) for cell in row] for row in finding.table.rows]
        yield _labelled("", grid([printable(name) for name in finding.table.header], rows))
    yield _section("Why", finding.why)
    yield _labelled("Proof", _proof(finding, report))
    consequences = report.consequences(finding)
    more = ["`--select RULE` prints any of these in full."] if consequences else []
    yield _labelled("Led to", [*_in_brief(consequences, report), *more])
    remedy = finding.remedy
    yield _section(
        "Fix",
        *(
            f"{label}: {text}"
            for label, text in (("Now", remedy.now), ("For good", remedy.for_good), ("To test", remedy.test))
            if text
        ),
    )
    yield _section("Doubt", finding.doubt)


def _headline(finding: Finding) -> list[str]:
    margin = len(Severity.CRITICAL) + 2
    lines = _wrap(printable(finding.title), _WIDTH, " " * margin, " " * margin)
    tag = f"{finding.rule}, {finding.confidence}"
    if len(lines[-1]) + 2 + len(tag) > _WIDTH:
        lines.append("")
    lines[-1] += tag.rjust(_WIDTH - len(lines[-1]))
    label = click.style(finding.severity.upper(), fg=COLOURS[finding.severity], bold=True)
    return [label + lines[0][len(finding.severity) :], *lines[1:]]


def _place(item: Evidence, report: Report) -> str:
    """A packet's number, with as much of its file's name as it takes to find it."""
    files = [file for point in report.captures for file in point.files]
    if len(files) == 1:
        return str(item.packet)
    distinct = len({PurePath(file).name for file in files}) == len(files)
    return f"{printable(PurePath(item.file).name if distinct else item.file)} {item.packet}"


def _proof(finding: Finding, report: Report) -> Iterator[str]:
    places = [_place(item, report) for item in finding.evidence]
    width = max(map(len, ["Packet", *places]))
    yield f"{'Packet':>{width}}  UTC"
    for place, item in zip(places, finding.evidence, strict=True):
        lead = f"{place:>{width}}  {clock(item.time_ns, milliseconds=True)}  "
        yield from _wrap(printable(item.note), _WIDTH - _MARGIN, lead, " " * len(lead))
    yield f"Wireshark: {finding.wireshark_filter}"


def _in_brief(findings: list[Finding], report: Report) -> Iterator[str]:
    width = max((len(finding.rule) for finding in findings), default=0) + 2
    for finding in findings:
        packets = "".join(f" (packet {_place(item, report)})" for item in finding.evidence[:1])
        text = printable(finding.title).removesuffix(".") + packets + "."
        yield from _wrap(text, _WIDTH - _MARGIN, finding.rule.ljust(width), " " * width)


def _no_fault(report: Report) -> list[str]:
    if report.hidden_findings:
        lines = [click.style("NO FAULT SEEN IN THE SELECTION.", fg="yellow", bold=True) + " This is not an all-clear."]
    elif any(gap.blind for gap in report.not_checked) or not report.checked or report.left_out:
        verdict = click.style("NO FAULT SEEN, BUT NOT EVERYTHING COULD BE CHECKED.", fg="yellow", bold=True)
        lines = [f"{verdict} This is not an all-clear."]
    else:
        lines = [click.style("NO FAULT SEEN.", fg="green", bold=True)]
    margin = len("Checked") + 2
    names = f": {listing(report.checked, _FEW)}" if 0 < len(report.checked) <= _FEW else ""
    rules = f"{count(len(report.checked), 'rule')} could look at all of it{names}."
    text = "\n".join([*(point.seen for point in report.captures), rules])
    return [*lines, "", *_labelled("Checked", _wrap(text, _WIDTH - margin), margin)]


def _not_checked(report: Report) -> Iterator[str]:
    rules: defaultdict[tuple[str, str, bool], list[str]] = defaultdict(list)
    steps: dict[str, None] = {}
    for gap in sorted(report.not_checked, key=lambda gap: not gap.blind):
        label = "Partly checked" if any(finding.rule == gap.rule for finding in report.findings) else "Not checked"
        rules[label, gap.reason, gap.blind].append(gap.rule)
        steps[gap.next_step] = None
    for (label, reason, blind), names in rules.items():
        # What the capture hides is spelt out. What it merely lacks need not be.
        listed = listing(names, most=len(names) if blind else 4)
        yield from _wrap(printable(f"{label} ({reason}): {listed}."), _WIDTH, "", "  ")
    for step in filter(None, steps):
        yield from _wrap(f"Next: {step}", _WIDTH, "", "  ")


def _left_out(report: Report) -> list[str]:
    names = listing(report.left_out, most=6)
    return _wrap(f"Left out by --select or --ignore: {names}.", _WIDTH, "", "  ") if names else []


def _read(point: PointSummary, report: Report) -> Iterator[str]:
    facts = [count(point.packets, "packet"), count(point.connections, "connection")]
    if point.first_time_ns is not None and point.last_time_ns is not None:
        facts.append(period(point.first_time_ns, point.last_time_ns))
    source = f" {listing(point.files, most=2)}:" if len(report.captures) > 1 or len(point.files) > 1 else ""
    for line in (f"Read{source} {'; '.join(facts)}.", *point.quality):
        yield from _wrap(printable(line), _WIDTH, "", "  ")
