"""A report as one page that needs nothing else: no script, no network, no other file."""

import base64
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import jinja2
from markupsafe import Markup

from pcapflow.model.finding import Finding
from pcapflow.model.report import Report
from pcapflow.model.text import printable
from pcapflow.report.charts.evidence import draw_ladder, ladder_words
from pcapflow.report.charts.finding import chart_words, draw_chart
from pcapflow.report.charts.incident import draw_incident, incident_words, shows_traffic
from pcapflow.report.charts.svg import DARK, NARROW, WIDE, Drawing, inline_svg, shortened
from pcapflow.report.formats.document import Document, Overview, Pictures
from pcapflow.report.verdict.outline import outline
from pcapflow.report.verdict.phrases import file_name, place

# Together they keep a page under 2 MB, which mail and ticket systems take.
_TEXT_BYTES = 700_000
_PICTURE_BYTES = 1_200_000
# Each takes about a fifth of a second to draw.
_PICTURES = 30
_RUNGS = 8

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("pcapflow.report.verdict", "page"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_PAGES.filters["kind"] = lambda block: type(block).__name__
# Every second part is a command.
_PAGES.filters["at_backticks"] = re.compile("`([^`]+)`").split


@dataclass(frozen=True)
class _Picture:
    kind: str
    title: str
    words: str  # for those who cannot see it
    draw: Drawing
    wide: Markup | None = None  # None until it is drawn
    narrow: Markup | None = None


def render_html(report: Report) -> str:
    """The timeline shows traffic if the report has it: `diagnose(..., traffic=True)`."""
    document = outline(report)
    has_overview = any(isinstance(b, Overview) for section in document.sections for b in section.blocks)
    if shows_traffic(report.traffic) and not has_overview:
        summary, *rest = document.sections
        document = replace(document, sections=(replace(summary, blocks=(*summary.blocks, Overview(()))), *rest))
    style = _PAGES.get_template("report.css").render(dark=DARK)
    page = partial(
        _PAGES.get_template("report.html").render,
        document=document,
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )
    # Only names of thousands of characters make the text too long.
    longest = 4096
    while len(page(pictures={}, longest=longest).encode()) > _TEXT_BYTES and longest > 16:
        longest //= 2
    return page(pictures=_drawn(_planned(document, report)), longest=longest)


def _planned(document: Document, report: Report) -> dict[str, list[_Picture]]:
    """By the anchor of their section, the most wanted first: the timeline, then causes, then effects."""
    names = {section.anchor: section.title for section in document.sections}
    planned = {}
    for section in sorted(document.sections, key=lambda section: section.level):
        for block in section.blocks:
            if isinstance(block, Overview):
                planned[section.anchor] = [_overview({names[f.id]: f for f in block.findings}, report)]
            elif isinstance(block, Pictures):
                planned[section.anchor] = list(_of_finding(block.finding, report))
    return planned


def _overview(findings: dict[str, Finding], report: Report) -> _Picture:
    traffic = report.traffic
    title = "The whole incident" if findings else "Traffic"
    if traffic and len(report.captures) > 1:
        title += f", as seen in {shortened(file_name(traffic.file, report), 80)}"
    return _Picture("incident", title, incident_words(findings, traffic), partial(draw_incident, findings, traffic))


def _of_finding(finding: Finding, report: Report) -> Iterator[_Picture]:
    point_of = {file: point for point in report.captures for file in point.files}
    origin_ns = point_of[finding.evidence[0].file].first_time_ns or 0
    for chart in finding.charts:
        if any(line.y for line in chart.series):
            draw = partial(draw_chart, chart, origin_ns)
            yield _Picture("chart", shortened(chart.title, 200), chart_words(chart, origin_ns), draw)
    # Each capture point has its own clock.
    cited = sorted(finding.evidence[:_RUNGS], key=lambda e: (report.captures.index(point_of[e.file]), e.time_ns))
    rungs = [(item, place(item, report)) for item in cited]
    title = "The packets that prove it" + f" ({_RUNGS} of {len(finding.evidence)})" * (len(finding.evidence) > _RUNGS)
    yield _Picture("ladder", title, printable(ladder_words(rungs)), partial(draw_ladder, rungs))


def _drawn(planned: dict[str, list[_Picture]]) -> dict[str, list[_Picture]]:
    """As many as fit."""
    done: dict[str, list[_Picture]] = {anchor: [] for anchor in planned}
    size = 0
    for number, (anchor, picture) in enumerate((anchor, one) for anchor, own in planned.items() for one in own):
        if number < _PICTURES and size < _PICTURE_BYTES:
            wide, narrow = (inline_svg(picture.draw, width, f"p{number}-{width}-") for width in (WIDE, NARROW))
            size += sum(len(part.encode()) for part in (wide, narrow, Markup.escape(picture.words)))
            if size < _PICTURE_BYTES:
                picture = replace(picture, wide=Markup(wide), narrow=Markup(narrow))
        done[anchor].append(picture)
    return done
