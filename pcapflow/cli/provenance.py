"""What a report needs to say so that someone else can make it again."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from pcapflow.cli.inputs import Inputs
from pcapflow.model.report import Provenance, SourceFile
from pcapflow.model.version import VERSION

if TYPE_CHECKING:
    from pcapflow.anonymize.mapping import Mapping as StandIns
    from pcapflow.api import Capture

# Their values are times and names of rules. An anonymized report withholds those of any other option.
_NAMELESS = ("--firewall-timeout", "--select", "--ignore", "--since", "--until")


def provenance(
    capture: "Capture", inputs: Inputs, own: Mapping[str, Iterable[str]], stand_ins: "StandIns | None" = None
) -> Provenance:
    """`capture` was loaded with hashes. `own` has the values of the command's own options. A key log is only named."""
    files = tuple(
        SourceFile(file.name, *file.digest, file.first_ns, file.last_ns)
        for t in capture.points
        for file in t.files
        if file.digest
    )
    options = {
        **own,
        "--since": [inputs.since.text] if inputs.since else [],
        "--until": [inputs.until.text] if inputs.until else [],
        "--topic": inputs.topics,
        "--host": inputs.hosts,
        "--stats": inputs.stats,
        "--hosts": inputs.host_files,
        "--keylog": inputs.keylogs,
    }
    if stand_ins:
        files = tuple(replace(file, name=stand_ins.name("file", file.name)) for file in files)
        return Provenance(VERSION, files, (*(file.name for file in files), *option_words(options, anonymized=True)))
    # Any name but that of standard input is as it was typed.
    paths = ("./" * file.name.startswith("-") + file.name if file.name in inputs.files else "-" for file in files)
    return Provenance(VERSION, files, (*paths, *option_words(options, anonymized=False)))


def option_words(options: Mapping[str, Iterable[str]], anonymized: bool) -> list[str]:
    return [
        word
        for option, values in options.items()
        for value in values
        for word in (option, "WITHHELD" if anonymized and option not in _NAMELESS else value)
    ] + ["--anonymize"] * anonymized
