"""Run a command in this process, which saves the second that starting one takes."""

import json

from click.testing import CliRunner

from pcapflow.cli import main

# A name from the wire that would act on a spreadsheet or a terminal.
HOSTILE = '=cmd|"x",;\x1b]0;title\x07\r\n\x9b2J\u202e'


def run(*arguments, stdin=None, color=False, charset="utf-8", width=None):
    runner = CliRunner(charset, {"COLUMNS": str(width)} if width else None)
    return runner.invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False, color=color)


def printed_json(*arguments, **options):
    return json.loads(run(*arguments, "--format", "json", **options).stdout)
