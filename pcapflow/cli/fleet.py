"""`pcapflow fleet`."""

import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import click

from pcapflow.cli.common import warn
from pcapflow.cli.inputs import keylog_option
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
    from pcapflow.cli.output import replacing
    from pcapflow.fleet.cluster import run_on_cluster
    from pcapflow.fleet.combined import combined
    from pcapflow.fleet.hosts import Job, find_hosts
    from pcapflow.fleet.processes import run_locally
    from pcapflow.fleet.worker import flaw
    from pcapflow.tls.keylog import read_keylogs

    if jobs and scheduler is not None:
        raise InputError("--jobs is for local processes; with --scheduler, the workers' threads set the pace")
    options = {**checked_options(firewall_timeout, zones, select, ignore), "--keylog": keylogs}
    style = chosen_style(STYLES, style, output)
    read_keylogs(keylogs)
    # An earlier report may lie among the captures, and be replaced. A capture may not, whatever its name.
    known = set(map(os.path.realpath, (*keylogs, *([output] if output and flaw(str(output)) else ()))))
    hosts = find_hosts(folders, leave_out=lambda path: os.path.realpath(path) in known)
    wishes = (firewall_timeout, zones, select, ignore, keylogs)
    work = [Job(host, str(Path.cwd()), *wishes, style != "text", style in ("html", "json")) for host in hosts]
    inputs = [*keylogs, *(file for host in hosts for file in host.files)]
    with replacing(output, inputs) if output else nullcontext() as draft:
        reports = run_locally(work, jobs) if scheduler is None else run_on_cluster(work, scheduler)
        report = combined({host.name: own for host, own in zip(hosts, reports, strict=True)})
        warn((*report.unread, *(f"{file}: skipped, as it is not a capture" for file in report.strays)))
        if style != "text":
            files = tuple(file for own in reports if own.provenance for file in own.provenance.files)
            paths = ("./" * folder.startswith("-") + folder for folder in sorted(set(folders)))
            words = (word for option, values in options.items() for value in values for word in (option, value))
            report = replace(report, provenance=Provenance(VERSION, files, (*paths, *words), "fleet"))
        write_report(render(report, style), style, draft)
    fail_if(report, fail_on)
