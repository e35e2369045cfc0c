"""`pcapflow export`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pcapflow.cli.anonymity import refuses_to_anonymize
from pcapflow.cli.drafts import check_output, replacing
from pcapflow.cli.inputs import Inputs, reads_captures
from pcapflow.model.catalog import NUMBERED, SCHEMAS, VIEWS
from pcapflow.model.errors import InputError, writing
from pcapflow.model.text import printable

if TYPE_CHECKING:
    import pandas as pd

    from pcapflow.api import Capture

_NAMES = (*SCHEMAS, *VIEWS)


@click.command()
@reads_captures
@click.option("-o", "--output", metavar="DIR", help="The folder to write to. Without it, one table goes to stdout.")
@click.option(
    "--table",
    "names",
    type=click.Choice(_NAMES),
    multiple=True,
    metavar="NAME",
    help=f"Write only this table; repeat it for more. One of: {', '.join(_NAMES)}.",
)
@click.option("--format", "style", type=click.Choice(["csv", "jsonl", "parquet"]), default="csv", show_default=True)
@refuses_to_anonymize
def export(inputs: Inputs, output: str | None, names: tuple[str, ...], style: str) -> None:
    """Write the tables beneath the verdicts, for a spreadsheet, jq or DuckDB.

    They hold no tokens, payloads, properties or message keys. They are not anonymized: addresses and names are real.

    \b
    Examples:
      pcapflow export broker.pcap -o tables --format parquet
      pcapflow export broker.pcap --table sends --format jsonl | jq .size
    """
    from pcapflow.report.host_names import named_table
    from pcapflow.report.tables.export import write_table

    def parts(capture: "Capture", name: str) -> Iterator["pd.DataFrame"]:
        return (named_table(part, inputs.wanted.host_names, beside=False) for part in _parts(capture, name))

    if style == "parquet" and not find_spec("pyarrow"):
        raise InputError("Parquet needs pyarrow. Install pcapflow with its `parquet` extra, or use --format csv")
    if output in (None, "-"):
        if len(set(names)) != 1:
            raise InputError("name a folder with -o DIR, or one table for standard output with --table NAME")
        if style == "parquet" and sys.stdout.isatty():
            raise InputError("Parquet is binary. Name a folder with -o DIR, or send it to a file")
        write_table(parts(inputs.load_for_table(), names[0]), style, sys.stdout.buffer)
        return
    folder = Path(str(output))
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; -o names a folder")
    paths = {name: folder / f"{name}.{style}" for name in names or _NAMES}
    for path in paths.values() if folder.exists() else ():
        check_output(path, inputs.paths)
    capture = inputs.load_for_table()
    folder.mkdir(parents=True, exist_ok=True)
    # No file is replaced until all are written, so that a folder never mixes two captures after a failure.
    with ExitStack() as stack:
        drafts = {name: stack.enter_context(replacing(path)) for name, path in paths.items()}
        for name, draft in drafts.items():
            with writing(paths[name]), draft.open("wb") as out:
                write_table(parts(capture, name), style, out)
    click.echo("\n".join(printable(str(path)) for path in paths.values()))


def _parts(capture: "Capture", name: str) -> Iterator["pd.DataFrame"]:
    from pcapflow.analysis.selected_rows import selected_rows

    if name in VIEWS:
        yield getattr(capture, VIEWS[name].attribute)
        return
    for t in capture.points:
        # All connections stay, because the rows of every other table name them.
        table = t.connections.copy(deep=False) if name == "connections" else selected_rows(t, getattr(t, name))
        if name in NUMBERED:
            table.insert(0, "row", table.index)
        if len(capture.points) > 1:
            table.insert(0, "capture", t.name)
        yield table
