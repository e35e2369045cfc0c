"""Have each host analysed, and then the two ends of what is still in doubt."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from pcapflow.anonymize.mapping import Mapping
from pcapflow.fleet.hosts import Host
from pcapflow.fleet.jobs import Job, Run
from pcapflow.fleet.witness import wanted_pairs, with_witness
from pcapflow.model.report import Report


def survey(jobs: list[Job], run: Run, on_host: Callable[[], object] = lambda: None) -> dict[str, Report]:
    """By the hosts' names. `on_host` is called as each is done."""
    by_name = {job.host.name: job for job in jobs}
    reports = {}
    for name, report in zip(by_name, _reports(jobs, run), strict=True):
        reports[name] = report
        on_host()
    pairs = wanted_pairs(reports)
    again = [_together(by_name[one], by_name[other], rules) for (one, other), rules in pairs.items()]
    for pair, together in zip(pairs, _reports(again, run), strict=True):
        reports |= {name: with_witness(reports[name], together) for name in pair}
    hosts = [job.host for job in jobs]
    return {host.name: _missed_if_bare(host, hosts, reports) for host in hosts}


def _reports(jobs: list[Job], run: Run) -> Iterator[Report]:
    mapping = jobs[0].mapping if jobs else None
    # Stand-ins are numbered in the order of asking, so each host must know those of the hosts before it.
    for batch in [[job] for job in jobs] if mapping else filter(None, [jobs]):
        for report, grown in run(batch):
            if mapping and grown:
                mapping.learn(grown)
            yield report


def _together(one: Job, other: Job, rules: set[str]) -> Job:
    both = replace(one.host, files=one.host.files + other.host.files)
    return replace(one, host=both, select=tuple(sorted(rules)), hashed=False, traffic=False)


def _missed_if_bare(host: Host, hosts: list[Host], reports: dict[str, Report]) -> Report:
    """A folder without a capture is a host that is missing, unless it lies above other hosts or inside one."""
    report, folder = reports[host.name], Path(host.folder)
    if report.captures or report.unread:
        return report
    above = any(folder in Path(other.folder).parents for other in hosts)
    inside = any(Path(other.folder) in folder.parents and reports[other.name].captures for other in hosts)
    lacks = "no capture" if host.files else "no files"
    return report if above or inside else replace(report, unread=(f"{host.folder}: the folder holds {lacks}",))


def anonymous(reports: dict[str, Report], mapping: Mapping) -> dict[str, Report]:
    """With stand-ins for what the hosts' own analyses leave: the names of folders, and of files that were not read."""
    renamed = {mapping.name("folder", host): report for host, report in reports.items()}
    return {
        name: replace(
            report,
            unread=tuple(f"{name}: a capture whose name and fault are withheld" for _ in report.unread),
            strays=tuple(mapping.name("file", file) for file in report.strays),
        )
        for name, report in renamed.items()
    }
