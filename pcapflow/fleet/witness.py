"""One end cannot show who drops a packet. Where the fleet holds the other end too, the two are read together."""

import itertools
from dataclasses import replace

from pcapflow.fleet.faults import Sighting, faults
from pcapflow.fleet.nat import across_nat
from pcapflow.model.finding import Confidence, Finding, Scope, Severity
from pcapflow.model.report import Report
from pcapflow.model.selection import split_endpoint
from pcapflow.rules.catalog import rule_names
from pcapflow.verdict.points import at_one_time


def wanted_pairs(reports: dict[str, Report]) -> dict[tuple[str, str], set[str]]:
    """The rules to run again on each pair of hosts: at most one pair for a fault that is in doubt."""
    pairs: dict[tuple[str, str], set[str]] = {}
    of_the_network = rule_names(["network"])
    for fault in faults(reports):
        lead = fault.sightings[0].finding
        if lead.rule not in of_the_network or lead.confidence == Confidence.CERTAIN or lead.severity == Severity.INFO:
            continue
        ends = ((one.host, other) for one in fault.sightings if (other := _other_end(one, reports)))
        renamed = ((a.host, b.host) for a, b in itertools.combinations(fault.sightings, 2) if across_nat(a, b))
        if pair := next(itertools.chain(ends, renamed), None):
            pairs.setdefault((min(pair), max(pair)), set()).add(lead.rule)
    return pairs


def _other_end(one: Sighting, reports: dict[str, Report]) -> str | None:
    """A host that saw a path of the fault at the time, that of the proof if any did."""
    scope = one.finding.scope
    cited = [f"{item.client}>{item.server}" for item in one.finding.evidence]
    parts = (name.partition(">") for name in (*cited, *scope.connections) if name in one.connections)
    seen = {
        host: {(path.client_host, path.server) for path in report.coverage.paths}
        for host, report in reports.items()
        if host != one.host and report.coverage and _was_capturing(report, scope)
    }
    paths = dict.fromkeys((split_endpoint(client)[0], server) for client, _, server in parts)
    return next((host for path in paths for host, own in seen.items() if path in own), None)


def _was_capturing(report: Report, scope: Scope) -> bool:
    return any(
        (p.first_time_ns or 0) < scope.end_ns and scope.start_ns < (p.last_time_ns or 0) for p in report.captures
    )


def with_witness(report: Report, together: Report) -> Report:
    """One host's report, with those of its findings that `together` tells again from that host's side."""
    files = {file for point in report.captures for file in point.files}
    again = {finding.id: finding for finding in together.findings if finding.evidence[0].file in files}

    def better(own: Finding) -> Finding:
        both = again.get(own.id)
        if not both or not at_one_time(own.scope, both.scope):
            return own
        worst = min(own.severity, both.severity, key=lambda severity: severity.rank)
        return replace(both, severity=worst, scope=own.scope, caused_by=own.caused_by)

    return replace(report, findings=tuple(map(better, report.findings)))
