"""Where a report goes, and in which format: `-o` and `--format`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from pcapflow.cli.console import drop_output
from pcapflow.cli.drafts import replacing
from pcapflow.cli.options import Options, gathered
from pcapflow.model.errors import InputError

_SUFFIXES = {"text": ".txt", "html": ".html", "json": ".json", "markdown": ".md"}


@dataclass(frozen=True)
class Output:
    style: str
    path: Path | None

    @contextmanager
    def writer(self, inputs: Iterable[str]) -> Iterator[Callable[[str], object]]:
        """Enter it before a long read: it refuses a path that cannot be written, or is one of `inputs`."""
        if self.path is None:
            yield self._print
            return
        with replacing(self.path, inputs) as draft:
            yield lambda text: draft.write_bytes(click.unstyle(text).encode())

    def _print(self, text: str) -> None:
        """Only a terminal's text follows the locale: a document is the same bytes everywhere."""
        try:
            click.echo(text if self.style == "text" else text.encode(), nl=False)
        except BrokenPipeError:
            drop_output()


def writes_report(*styles: str, help: str) -> Options:
    by_suffix = {_SUFFIXES[style]: style for style in styles}

    def chosen(style: str | None, path: Path | None) -> Output:
        if path is None:
            return Output(style or "text", None)
        named = by_suffix.get(path.suffix.lower())
        if named is None:
            raise InputError(f"{path}: the suffix picks the format, and must be one of {', '.join(by_suffix)}")
        if style not in (None, named):
            raise InputError(f"{path} is a name for {named}, but --format asks for {style}; drop one or the other")
        return Output(named, path)

    return gathered(
        "output",
        chosen,
        click.option("--format", "style", type=click.Choice(styles), help=help),
        click.option(
            "-o",
            "--output",
            "path",
            type=click.Path(path_type=Path, readable=False),
            metavar="FILE",
            help=f"Write to this file, whose suffix picks the format: {', '.join(by_suffix)}.",
        ),
    )
