"""`pcapflow diff`."""

import glob
from contextlib import nullcontext
from pathlib import Path

import click

from pcapflow.cli.inputs import Inputs
from pcapflow.cli.output import replacing
from pcapflow.cli.reporting import chosen_style, knowledge_options, output_options, write_report
from pcapflow.model.errors import InputError
from pcapflow.model.report import Report, parse_zone

_STYLES = {".txt": "text", ".json": "json", ".md": "markdown"}


@click.command()
@click.argument("before")
@click.argument("after")
@knowledge_options
@output_options(_STYLES, "Text by default. JSON is for scripts; Markdown is for a postmortem.")
def diff(
    before: str,
    after: str,
    firewall_timeout: float | None,
    zones: tuple[str, ...],
    style: str | None,
    output: Path | None,
) -> None:
    """Show whether a fix worked: findings gone, remaining and new.

    Each side is a capture, a folder or quoted glob of captures, or a report saved by `analyze --format json`.
    A finding is gone only if the second capture could have shown it. Otherwise it is untested, and you are told why.

    \b
    Examples:
      pcapflow diff before.pcap after.pcap
      pcapflow diff before.json 'after/broker.pcap*' -o fixed.md
    """
    from pcapflow.diff.comparison import compare
    from pcapflow.report.diff import comparison_as_json, comparison_as_markdown, comparison_as_text

    for zone in zones:
        parse_zone(zone)
    style = chosen_style(_STYLES, style, output)
    if before == after == "-":
        raise InputError("standard input can be only one of the two sides")
    sides = [_files(before), _files(after)]
    with replacing(output, [*sides[0], *sides[1]]) if output else nullcontext() as draft:
        # A wrong report is refused before a long read of the other side.
        saved = [_saved(files) for files in sides]
        if all(saved) and (firewall_timeout or zones):
            raise InputError("--firewall-timeout and --zone need a capture; saved reports are not judged again")
        reports = (own or _analysed(files, firewall_timeout, zones) for own, files in zip(saved, sides, strict=True))
        render = {
            "text": comparison_as_text,
            "json": comparison_as_json,
            "markdown": comparison_as_markdown,
        }[style]
        write_report(render(compare(*reports)), style, draft)


def _files(side: str) -> tuple[str, ...]:
    path = Path(side)
    if path.is_dir():
        found = [str(file) for file in path.iterdir() if not file.name.startswith(".")]
    elif path.exists() or glob.escape(side) == side:
        return (side,)
    else:
        found = glob.glob(side)  # noqa: PTH207
    if files := sorted(file for file in found if Path(file).is_file()):
        return tuple(files)
    raise InputError(f"{side}: no file is found there")


def _saved(files: tuple[str, ...]) -> Report | None:
    from pcapflow.report.verdict.from_json import is_json, read_report

    reports = [file for file in files if is_json(Path(file))]
    if reports and len(files) > 1:
        raise InputError(
            f"{reports[0]} is JSON, and a side is either one report or only captures; "
            "name the report, or the captures with a quoted glob such as 'DIR/*.pcap*'"
        )
    return read_report(Path(reports[0])) if reports else None


def _analysed(files: tuple[str, ...], firewall_timeout: float | None, zones: tuple[str, ...]) -> Report:
    from pcapflow.api import diagnose

    return diagnose(Inputs(files).load(), firewall_timeout_s=firewall_timeout, zones=zones)
