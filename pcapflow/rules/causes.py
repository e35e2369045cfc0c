"""Which finding explains which. It is decided here alone, from what two findings share."""

from collections.abc import Callable
from dataclasses import replace

from pcapflow.model.finding import Finding, Scope

# A symptom can trail its cause by a request timeout (30 s) and a retry.
_LAG_NS = 65 * 10**9
# It can seem to lead, too: a request that suffers was sent a moment before the first packet that shows the cause.
_LEAD_NS = 5 * 10**9

Link = Callable[[Scope, Scope], bool]


def _connections(symptom: Scope, cause: Scope) -> bool:
    """Most of the symptom's connections are the cause's. One in common could be chance."""
    return 2 * len(set(symptom.connections) & set(cause.connections)) > len(symptom.connections)


def _subscriptions(symptom: Scope, cause: Scope) -> bool:
    return not set(symptom.subscriptions).isdisjoint(cause.subscriptions)


def _during(link: Link) -> Link:
    def linked(symptom: Scope, cause: Scope) -> bool:
        return cause.start_ns - _LEAD_NS <= symptom.start_ns <= cause.end_ns + _LAG_NS and link(symptom, cause)

    return linked


def _any_connection(symptom: Scope, cause: Scope) -> bool:
    return not set(symptom.connections).isdisjoint(cause.connections)


# For each symptom, the rules that can explain it, best first, and what the two must share.
EXPLAINED_BY: dict[str, dict[str, Link]] = {
    "idle-gap": {"idle-drop": _any_connection},
    "fin-lost": {"idle-drop": _during(_connections)},
    "reset-injected": {"idle-drop": _during(_connections)},
    "reset-lost": {"idle-drop": _during(_connections), "fin-lost": _during(_connections)},
    "uneven-consumers": dict.fromkeys(
        ("stuck-consumer", "batch-hoarding", "prefetch-hoarding", "hot-key"), _subscriptions
    ),
}


def link_causes(findings: list[Finding]) -> list[Finding]:
    """Fill in `caused_by`. A cause is as severe as the worst thing that it led to."""
    by_id = {finding.id: finding for finding in findings}

    def ancestors(finding: Finding) -> list[str]:
        return [finding.id, *(ancestors(by_id[finding.caused_by]) if finding.caused_by else ())]

    for symptom in findings:
        for rule, link in EXPLAINED_BY.get(symptom.rule, {}).items():
            candidates = (c for c in by_id.values() if c.rule == rule and symptom.id not in ancestors(c))
            if cause := next((c for c in candidates if link(symptom.scope, c.scope)), None):
                by_id[symptom.id] = replace(symptom, caused_by=cause.id)
                break
    for finding in list(by_id.values()):
        for key in ancestors(finding):
            if finding.severity.rank < by_id[key].severity.rank:
                by_id[key] = replace(by_id[key], severity=finding.severity)
    return list(by_id.values())
