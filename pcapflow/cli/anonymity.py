"""`--anonymize` and `--mapping`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pcapflow.cli.drafts import replacing
from pcapflow.cli.options import Command
from pcapflow.model.errors import InputError

if TYPE_CHECKING:
    from pcapflow.anonymize.mapping import Mapping

_OWNER_ONLY = 0o600


anonymize_option = click.option(
    "--anonymize", is_flag=True, help="Replace addresses, names and file names with stand-ins, in any format."
)
mapping_option = click.option(
    "--mapping",
    "mapping_file",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Anonymize, and keep the stand-ins in this private file. An existing one is reused and added to.",
)


def refuses_to_anonymize(command: Command) -> Command:
    """For a command that writes files with real names in them."""

    def refuse(ctx: click.Context, param: click.Parameter, asked: bool) -> None:
        if asked:
            raise InputError(
                f"`{ctx.info_name}` cannot anonymize: what it writes holds real addresses and names. "
                "Only the reports of `analyze --anonymize` and `fleet --anonymize` are free of them"
            )

    return click.option("--anonymize", is_flag=True, hidden=True, expose_value=False, callback=refuse)(command)


@contextmanager
def stand_ins(asked: bool, path: Path | None, inputs: Iterable[str], output: Path | None) -> Iterator["Mapping | None"]:
    """The mapping to use, if any. It is saved when the block ends without an error."""
    if not asked and path is None:
        yield None
        return
    from pcapflow.anonymize.mapping import Mapping, read_mapping

    if path is None:
        yield Mapping()
        return
    if output and output.resolve() == path.resolve():
        raise InputError(f"{path} is named for both the report and the mapping; name two files")
    with replacing(path, inputs) as draft:
        mapping = read_mapping(path)
        yield mapping
        draft.write_bytes(mapping.as_json())
        draft.chmod(_OWNER_ONLY)
        if path.exists():
            # The draft takes on the mode of the file that it replaces.
            path.chmod(_OWNER_ONLY)
