"""`pcapflow fields`."""

import click

from pcapflow.cli.console import aside
from pcapflow.model.errors import InputError


@click.command()
@click.argument("word", default="")
@click.option("--all", "everything", is_flag=True, help="Also list the fields of each command, as they are sent.")
def fields(word: str, everything: bool) -> None:
    """List the fields that `frames -Y` and `frames -e` take.

    With WORD, list every field that has it in its name, those of single commands too.

    \b
    Examples:
      pcapflow fields
      pcapflow fields pulsar.subscribe
    """
    from pcapflow.filter.field import suggestion
    from pcapflow.filter.fields import all_fields, common_fields

    known = all_fields() if word or everything else common_fields()
    found = [field for name, field in known.items() if word.lower() in name.lower()]
    if not found:
        raise InputError(f"no field has {word} in its name{suggestion(word, known)}")
    width = max(len(field.name) for field in found)
    for field in found:
        about = "; ".join(filter(None, (field.about, "needs --show-secrets" * field.secret)))
        click.echo(f"{field.name:{width}}  {field.kind:8}  {about}".rstrip())
    if known is common_fields():
        aside("\nEach command's own fields: `pcapflow fields pulsar.subscribe`, or `--all`.")
