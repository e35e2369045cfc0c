"""A report for a terminal: verdict, harm, proof, what to change, what is still unknown."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

import click

from pcapflow.model.finding import Finding, Severity
from pcapflow.model.report import Report
from pcapflow.model.text import printable
from pcapflow.model.words import clock, count, listing
from pcapflow.report.formats.grid import folded_grid
from pcapflow.report.formats.terminal import COLOURS, WIDTH, wrapped
from pcapflow.report.host_names import named_report
from pcapflow.report.verdict import phrases
from pcapflow.report.verdict.choice import varied

_MARGIN = 7
# Of faults in full, and of findings in one list. More would push the verdict out of a terminal's scrollback.
_MOST = 12


def render_text(report: Report) -> str:
    """With colour codes, which `click.echo` removes where they are not wanted."""
    report = named_report(report)
    causes = [finding for finding in report.findings if finding.caused_by is None]
    serious = [finding for finding in causes if finding.severity != Severity.INFO]
    blocks = [] if serious else [_no_fault(report)]
    if report.selection:
        blocks.append(wrapped(printable(phrases.narrowing(report))))
    if len(serious) > 1:
        names = listing((rule + f" ({n})" * (n > 1) for rule, n in Counter(f.rule for f in serious).items()), most=8)
        blocks.append(wrapped(f"{len(serious):,} separate faults: {names}.\n{phrases.kinship(serious).lstrip()}"))
    told = varied(serious, _MOST)
    for finding in told:
        blocks += _finding(finding, report)
    ids = {finding.id for finding in told}
    blocks.append(_labelled("Also", _in_brief([finding for finding in serious if finding.id not in ids], report)))
    harmless = (cause for cause in causes if cause.severity == Severity.INFO)
    notes = [finding for cause in harmless for finding in (cause, *report.consequences(cause))]
    blocks.append(_labelled("Info", _in_brief(notes, report)))
    blocks.append([line for text in _small_print(report) for line in wrapped(text, rest="  ")])
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _labelled(label: str, lines: Iterable[str], margin: int = _MARGIN) -> list[str]:
    heading = click.style(label, bold=True) + " " * (margin - len(label))
    return [((" " * margin if index else heading) + line).rstrip() for index, line in enumerate(lines)]


def _section(label: str, *paragraphs: str) -> list[str]:
    return _labelled(label, wrapped("\n".join(filter(None, paragraphs)), width=WIDTH - _MARGIN))


def _finding(finding: Finding, report: Report) -> Iterator[list[str]]:
    yield _headline(finding)
    yield [*_section("When", report.when(finding)), *_section("Harm", finding.harm)]
    if finding.table:
        rows = [[printable(cell) for cell in row] for row in finding.table.rows]
        yield _labelled("", folded_grid([printable(name) for name in finding.table.header], rows, WIDTH - _MARGIN))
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
    lines = wrapped(printable(finding.title), " " * margin, " " * margin)
    tag = f"{finding.rule}, {finding.confidence}"
    if len(lines[-1]) + 2 + len(tag) > WIDTH:
        lines.append("")
    lines[-1] += tag.rjust(WIDTH - len(lines[-1]))
    label = click.style(finding.severity.upper(), fg=COLOURS[finding.severity], bold=True)
    return [label + lines[0][len(finding.severity) :], *lines[1:]]


def _proof(finding: Finding, report: Report) -> Iterator[str]:
    width = max(map(len, ["Packet", *(str(item.packet) for item in finding.evidence)]))
    yield f"{'Packet':>{width}}  UTC"
    for file, items in groupby(finding.evidence, lambda item: item.file):
        if phrases.several_files(report):
            yield f"In {printable(phrases.short_name(file, report))}:"
        for item in items:
            lead = f"{item.packet:>{width}}  {clock(item.time_ns, milliseconds=True)}  "
            yield from wrapped(printable(item.note), lead, " " * len(lead), WIDTH - _MARGIN)
    yield f"Wireshark: {finding.wireshark_filter}"
    # An id is made from names, so one made from stand-ins is not found in the capture.
    name = finding.rule if report.anonymized else finding.id
    yield f"To share:  pcapflow extract FILE --finding {name} -w OUT.pcapng"


def _in_brief(findings: list[Finding], report: Report) -> Iterator[str]:
    shown = varied(findings, _MOST)
    width = max((len(finding.rule) for finding in shown), default=0) + 2
    for finding in shown:
        packets = "".join(f" (packet {printable(phrases.place(item, report))})" for item in finding.evidence[:1])
        text = printable(finding.title).removesuffix(".") + packets + "."
        yield from wrapped(text, finding.rule.ljust(width), " " * width, WIDTH - _MARGIN)
    if more := len(findings) - len(shown):
        fleet = report.provenance and report.provenance.command == "fleet"
        narrow = "`--select` narrows" if fleet else "`--topic` and `--host` narrow"
        yield f"And {more:,} more. {narrow} the report; `--format json` has all of it."


def _no_fault(report: Report) -> list[str]:
    verdict, clear = phrases.all_clear(report)
    headline = click.style(verdict.upper(), fg="green" if clear else "yellow", bold=True)
    lines = [headline if clear else f"{headline} This is not an all-clear."]
    margin = len("Checked") + 2
    seen = [phrases.of_point(point.seen, point, report) for point in report.captures]
    text = "\n".join([*seen, phrases.checked(report)])
    return [*lines, "", *_labelled("Checked", wrapped(text, width=WIDTH - margin), margin)]


def _small_print(report: Report) -> Iterator[str]:
    yield from map(printable, (*phrases.not_read(report), *phrases.gaps(report)))
    yield from (f"Next: {step}" for step in phrases.next_steps(report))
    yield from (*phrases.left_out(report), *phrases.anonymity(report))
    yield from map(printable, _read(report))


def _read(report: Report) -> list[str]:
    """Of many captures, those that lack nothing share a line."""
    plain = [point for point in report.captures if not point.quality]
    if len(plain) <= _MOST:
        plain = []
    apart = (point for point in report.captures if point not in plain)
    lines = [line for point in apart for line in (phrases.read(point, report), *point.quality)]
    if plain:
        packets = count(sum(point.packets for point in plain), "packet")
        lines.append(f"Read {len(plain):,} {'more ' * bool(lines)}captures: {packets}. `--format json` lists them.")
    return lines
