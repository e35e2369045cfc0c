"""What the commands that write a report share."""

from collections.abc import Callable
from pathlib import Path

import click

from pcapflow.cli.common import Command, drop_output
from pcapflow.cli.values import Duration
from pcapflow.model.errors import InputError


def knowledge_options(command: Command) -> Command:
    """What the user knows and a capture does not."""
    timeout = click.option(
        "--firewall-timeout", type=Duration(), help="Report connections that stay silent for longer (20m, 1200s)."
    )
    zone = click.option(
        "--zone", "zones", multiple=True, metavar="NAME=CIDR", help="Where bookies are. Repeat it for each network."
    )
    return timeout(zone(command))


def output_options(styles: dict[str, str], style_help: str) -> Callable[[Command], Command]:
    """`styles` has the format for each suffix."""
    style = click.option("--format", "style", type=click.Choice(list(dict.fromkeys(styles.values()))), help=style_help)
    output = click.option(
        "-o",
        "--output",
        type=click.Path(path_type=Path, readable=False),
        metavar="FILE",
        help=f"Write to this file, whose suffix picks the format: {', '.join(styles)}.",
    )
    return lambda command: style(output(command))


def chosen_style(styles: dict[str, str], asked: str | None, output: Path | None) -> str:
    if output is None:
        return asked or "text"
    named = styles.get(output.suffix.lower())
    if named is None:
        raise InputError(f"{output}: the suffix picks the format, and must be one of {', '.join(styles)}")
    if asked not in (None, named):
        raise InputError(f"{output} is a name for {named}, but --format asks for {asked}; drop one or the other")
    return named


def write_report(text: str, style: str, draft: Path | None) -> None:
    """Only a terminal's text follows the locale: a document is the same bytes everywhere."""
    if draft:
        draft.write_bytes(click.unstyle(text).encode())
        return
    try:
        click.echo(text if style == "text" else text.encode(), nl=False)
    except BrokenPipeError:
        drop_output()
