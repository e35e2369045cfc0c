"""A report for a terminal: verdict, harm, proof, what to change, what is still unknown."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator

import click

from pcapflow.model.finding import Finding, Severity
from pcapflow.model.report import Report
from pcapflow.model.text import printable
from pcapflow.model.words import clock, count, listing
from pcapflow.report.choice import varied
from pcapflow.report.grid import grid
from pcapflow.report.host_names import with_host_names
from pcapflow.report.phrases import (
    all_clear,
    anonymity,
    checked,
    gaps,
    narrowing,
    next_steps,
    not_read,
    of_point,
    place,
    read,
)

_WIDTH = 100
_MARGIN = 7
# Of faults in full, and of findings in one list. More would push the verdict out of a terminal's scrollback.
_MOST = 12
COLOURS = {Severity.CRITICAL: "red", Severity.WARNING: "yellow", Severity.INFO: "cyan"}


def render_text(report: Report) -> str:
    """With colour codes, which `click.echo` removes where they are not wanted."""
    report = with_host_names(report)
    causes = [finding for finding in report.findings if finding.caused_by is None]
    serious = [finding for finding in causes if finding.severity != Severity.INFO]
    blocks = [] if serious else [_no_fault(report)]
    if report.selection:
        blocks.append(_wrap(printable(narrowing(report)), _WIDTH))
    if len(serious) > 1:
        names = listing((rule + f" ({n})" * (n > 1) for rule, n in Counter(f.rule for f in serious).items()), most=8)
        blocks.append(_wrap(f"{len(serious):,} separate faults: {names}.", _WIDTH))
    told = varied(serious, _MOST)
    for finding in told:
        blocks += _finding(finding, report)
    ids = {finding.id for finding in told}
    blocks.append(_labelled("Also", _in_brief([finding for finding in serious if finding.id not in ids], report)))
    harmless = (cause for cause in causes if cause.severity == Severity.INFO)
    notes = [finding for cause in harmless for finding in (cause, *report.consequences(cause))]
    blocks.append(_labelled("Info", _in_brief(notes, report)))
    blocks.append(
        [
            *_not_checked(report),
            *_left_out(report),
            *anonymity(report),
            *_read(report),
        ]
    )
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def wrapped(text: str, first: str = "", rest: str = "") -> list[str]:
    return _wrap(text, _WIDTH, first, rest)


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


def _proof(finding: Finding, report: Report) -> Iterator[str]:
    places = [printable(place(item, report)) for item in finding.evidence]
    width = max(map(len, ["Packet", *places]))
    yield f"{'Packet':>{width}}  UTC"
    for packet, item in zip(places, finding.evidence, strict=True):
        lead = f"{packet:>{width}}  {clock(item.time_ns, milliseconds=True)}  "
        yield from _wrap(printable(item.note), _WIDTH - _MARGIN, lead, " " * len(lead))
    yield f"Wireshark: {finding.wireshark_filter}"
    yield f"To share:  pcapflow extract FILE --finding {finding.id} -w OUT.pcapng"


def _in_brief(findings: list[Finding], report: Report) -> Iterator[str]:
    shown = varied(findings, _MOST)
    width = max((len(finding.rule) for finding in shown), default=0) + 2
    for finding in shown:
        packets = "".join(f" (packet {printable(place(item, report))})" for item in finding.evidence[:1])
        text = printable(finding.title).removesuffix(".") + packets + "."
        yield from _wrap(text, _WIDTH - _MARGIN, finding.rule.ljust(width), " " * width)
    if more := len(findings) - len(shown):
        fleet = report.provenance and report.provenance.command == "fleet"
        narrow = "`--select` narrows" if fleet else "`--topic` and `--host` narrow"
        yield f"And {more:,} more. {narrow} the report; `--format json` has all of it."


def _no_fault(report: Report) -> list[str]:
    verdict, clear = all_clear(report)
    headline = click.style(verdict.upper(), fg="green" if clear else "yellow", bold=True)
    lines = [headline if clear else f"{headline} This is not an all-clear."]
    margin = len("Checked") + 2
    text = "\n".join([*(of_point(point.seen, point, report) for point in report.captures), checked(report)])
    return [*lines, "", *_labelled("Checked", _wrap(text, _WIDTH - margin), margin)]


def _not_checked(report: Report) -> Iterator[str]:
    for line in (*not_read(report), *gaps(report)):
        yield from _wrap(printable(line), _WIDTH, "", "  ")
    for step in next_steps(report):
        yield from _wrap(f"Next: {step}", _WIDTH, "", "  ")


def _left_out(report: Report) -> list[str]:
    names = listing(report.left_out, most=6)
    return _wrap(f"Left out by --select or --ignore: {names}.", _WIDTH, "", "  ") if names else []


def _read(report: Report) -> Iterator[str]:
    """Of many captures, those that lack nothing share a line."""
    plain = [point for point in report.captures if not point.quality]
    plain *= len(plain) > _MOST
    lines = [line for point in report.captures if point not in plain for line in (read(point, report), *point.quality)]
    if plain:
        packets = count(sum(point.packets for point in plain), "packet")
        lines.append(f"Read {len(plain):,} {'more ' * bool(lines)}captures: {packets}. `--format json` lists them.")
    for line in lines:
        yield from _wrap(printable(line), _WIDTH, "", "  ")
