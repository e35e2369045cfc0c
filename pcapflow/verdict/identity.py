"""Give each finding its rule, an id, plain numbers, and a filter that finds its packets."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from pcapflow.model.finding import Finding
from pcapflow.rules.catalog import Rule


def identified(rule: Rule, findings: list[Finding], single_file: bool) -> Iterator[Finding]:
    taken: set[str] = set()
    for finding in findings:
        # From what is at fault and not from when, so that the same fault has the same id in the next capture too.
        name = "\n".join((*sorted(finding.subjects), *finding.scope.subscriptions))
        while (key := f"{rule.name}-{hashlib.sha256(name.encode()).hexdigest()[:6]}") in taken:
            name += "\n"
        taken.add(key)
        metrics = {name: _plain(value) for name, value in finding.metrics.items()}
        yield replace(finding, rule=rule.name, id=key, metrics=metrics, wireshark_filter=_filter(finding, single_file))


def _plain(value: float) -> float:
    return int(value) if value == int(value) else round(float(value), 4)


def _filter(finding: Finding, single_file: bool) -> str:
    """Numbers only, so nothing from the wire can reach it."""

    def among(field: str, numbers: set[int]) -> str:
        return f"{field} in {{{','.join(map(str, sorted(numbers)))}}}" if numbers else ""

    if not single_file:
        # Packet and stream numbers hold for one file. Ports find the connections in any of them.
        return among("tcp.port", {int(item.client.rpartition(":")[2]) for item in finding.evidence})
    streams = among("tcp.stream", {item.stream for item in finding.evidence if item.follow})
    packets = among("frame.number", {item.packet for item in finding.evidence})
    return " || ".join(filter(None, (streams, packets)))
