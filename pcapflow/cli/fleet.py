"""`pcapflow fleet`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import click

from pcapflow.cli.anonymity import anonymity_options, stand_ins
from pcapflow.cli.common import warn
from pcapflow.cli.inputs import keylog_option
from pcapflow.cli.output import replacing
from pcapflow.cli.provenance import option_words
from pcapflow.cli.reporting import chosen_style, knowledge_options, write_report
from pcapflow.cli.verdict import STYLES, checked_options, fail_if, render, rule_options, verdict_output
from pcapflow.model.errors import InputError
from pcapflow.model.report import Provenance
from pcapflow.model.version import VERSION


@click.command()
@click.argument("folders", nargs=-1, required=True, metavar="DIR...")
@keylog_option
@knowledge_options
@rule_options
@anonymity_options
@click.option("--jobs", type=click.IntRange(min=1), metavar="N", help="Hosts to read at once. By default, one a core.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, whose workers see the same paths.")
@verdict_output
def fleet(
    folders: tuple[str, ...],
    keylogs: tuple[str, ...],
    firewall_timeout: float | None,
    zones: tuple[str, ...],
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    fail_on: str | None,
    anonymize: bool,
    mapping_file: Path | None,
    jobs: int | None,
    scheduler: str | None,
    style: str | None,
    output: Path | None,
) -> None:
    """Analyze many hosts, one folder each, and write one report.

    A fault that several hosts saw is one finding. A folder of such folders will do.

    \b
    Examples:
      pcapflow fleet broker-1 broker-2 bookie-1
      pcapflow fleet incident/ -o postmortem.html
      pcapflow fleet /mnt/captures --scheduler tcp://dask-scheduler:8786
    """
    from pcapflow.fleet.cluster import dask_cluster
    from pcapflow.fleet.combined import combined
    from pcapflow.fleet.contents import flaw
    from pcapflow.fleet.hosts import Job, find_hosts
    from pcapflow.fleet.processes import local_processes
    from pcapflow.fleet.survey import anonymous, survey
    from pcapflow.tls.keylog import read_keylogs

    if jobs and scheduler is not None:
        raise InputError("--jobs is for local processes; with --scheduler, the workers' threads set the pace")
    options = {**checked_options(firewall_timeout, zones, select, ignore), "--keylog": keylogs}
    style = chosen_style(STYLES, style, output)
    read_keylogs(keylogs)
    # An earlier report or mapping may lie among the captures, and be replaced. A capture may not, whatever its name.
    written = [path for path in (output, mapping_file) if path and flaw(str(path))]
    known = {os.path.realpath(path) for path in (*keylogs, *map(str, written))}
    hosts = find_hosts(folders, leave_out=lambda path: os.path.realpath(path) in known)
    inputs = [*keylogs, *(file for host in hosts for file in host.files)]
    with replacing(output, inputs) if output else nullcontext() as draft:
        with stand_ins(anonymize, mapping_file, inputs, output) as mapping:
            wishes = (firewall_timeout, zones, select, ignore, keylogs, style != "text", style in ("html", "json"))
            work = [Job(host, str(Path.cwd()), *wishes, mapping) for host in hosts]
            with (
                local_processes(jobs) if scheduler is None else dask_cluster(scheduler) as run,
                _progress(len(work)) as on_host,
            ):
                reports = survey(work, run, on_host)
            warn(line for own in reports.values() for line in own.unread)
            report = combined(anonymous(reports, mapping) if mapping else reports)
        sources = tuple(file for own in reports.values() if own.provenance for file in own.provenance.files)
        paths = ["WITHHELD"] if mapping else ["./" * folder.startswith("-") + folder for folder in sorted(set(folders))]
        arguments = (*paths, *option_words(options, anonymized=bool(mapping)))
        report = replace(report, provenance=Provenance(VERSION, sources, arguments, "fleet"))
        write_report(render(report, style), style, draft)
    fail_if(report, fail_on)
    if fail_on and report.unread:
        raise InputError("--fail-on cannot pass, since not every capture was read")


@contextmanager
def _progress(hosts: int) -> Iterator[Callable[[], object]]:
    """A function to tell of a host that is read. It draws a bar, on a terminal only."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("Reading hosts", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("", total=hosts)
        yield lambda: bar.advance(task)
