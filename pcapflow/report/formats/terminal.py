"""Prose for a terminal."""

import re
import textwrap

from pcapflow.model.finding import Severity
from pcapflow.model.text import printable

# Not the terminal's own, so that a report is the same wherever it is made.
WIDTH = 100
COLOURS = {Severity.CRITICAL: "red", Severity.WARNING: "yellow", Severity.INFO: "cyan"}


def wrapped(text: str, first: str = "", rest: str = "", width: int = WIDTH) -> list[str]:
    """`first` and `rest` open the lines. One that starts with two spaces is a name, a setting or a command.

    That stays whole. A note on it, after two more spaces, moves to the next line if it must.
    """
    lines: list[str] = []
    for paragraph in map(printable, text.split("\n")):
        indent = rest if lines else first
        if paragraph.startswith("  "):
            whole, _, note = paragraph[2:].partition("  ")
            if whole and note and len(indent + paragraph) > width:
                lines += (f"{indent}  {whole}", f"{rest}    {note.lstrip()}")
            else:
                lines.append(indent + paragraph)
        else:
            # A number stays on the line of its unit. No NUL is left in printable text.
            glued = re.sub(r"(?<=\d) (?=(m?s|UTC)\b)", "\0", paragraph)
            wrapper = textwrap.TextWrapper(width, indent, rest, break_long_words=False, break_on_hyphens=False)
            lines += (line.replace("\0", " ") for line in wrapper.wrap(glued))
    return lines
