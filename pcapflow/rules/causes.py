"""Which finding explains which. It is decided here alone, from what two findings share."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from pcapflow.model.finding import Finding, Scope

# A symptom can trail its cause by a request timeout (30 s) and a retry.
_LAG_NS = 65 * 10**9
# It can seem to lead, too: a request that suffers was sent a moment before the first packet that shows the cause.
_LEAD_NS = 5 * 10**9

Link = Callable[[Scope, Scope], bool]


def _most_connections(symptom: Scope, cause: Scope) -> bool:
    """Among many, one in common could be chance."""
    return 2 * len(set(symptom.connections) & set(cause.connections)) > len(symptom.connections)


def _a_connection(symptom: Scope, cause: Scope) -> bool:
    return not set(symptom.connections).isdisjoint(cause.connections)


def _a_server(symptom: Scope, cause: Scope) -> bool:
    ours, theirs = ({connection.partition(">")[2] for connection in scope.connections} for scope in (symptom, cause))
    return not ours.isdisjoint(theirs)


def _its_client_is_down(symptom: Scope, cause: Scope) -> bool:
    """The symptom's client is the server that failed. One that names sufferers was alive to have them."""
    clients = {connection.partition(">")[0].rpartition(":")[0] for connection in symptom.connections}
    servers = {connection.partition(">")[2].rpartition(":")[0] for connection in cause.connections}
    return _a_connection(symptom, cause) or (not symptom.sufferers and clients <= servers)


def _a_topic(symptom: Scope, cause: Scope) -> bool:
    """Where a late start hides the topics' names, the producers' connections stand in."""
    return (
        not set(symptom.topics).isdisjoint(cause.topics) or _a_connection(symptom, cause) or _a_sufferer(symptom, cause)
    )


def _a_sufferer(symptom: Scope, cause: Scope) -> bool:
    return not set(symptom.connections).isdisjoint(cause.sufferers)


def _a_subscription(symptom: Scope, cause: Scope) -> bool:
    return not set(symptom.subscriptions).isdisjoint(cause.subscriptions)


def _during(link: Link, *rules: str) -> dict[str, Link]:
    """The symptom begins while the cause lasts, or soon after."""

    def linked(symptom: Scope, cause: Scope) -> bool:
        return cause.start_ns - _LEAD_NS <= symptom.start_ns <= cause.end_ns + _LAG_NS and link(symptom, cause)

    return dict.fromkeys(rules, linked)


def _whenever(link: Link, *rules: str) -> dict[str, Link]:
    """For causes that are a setting or a habit, which has no moment of onset."""
    return dict.fromkeys(rules, link)


_CUTS = ("idle-drop", "reset-lost", "peer-unreachable", "reset-injected")
_OUTAGES = (*_CUTS, "server-stalled", "packet-loss")
_BAD_KEYS = ("mixed-key-batches", "keyless-messages", "hash-range-gap", "hot-key")
_HELD_BACK = ("stuck-consumer", "ack-timeout", "redelivery-loop", "cumulative-ack-on-shared", "ack-hole")

# For each symptom, the rules that can explain it, best first, and what the two must share.
EXPLAINED_BY: dict[str, dict[str, Link]] = {
    "idle-gap": _whenever(_a_connection, "idle-drop"),
    "fin-lost": _during(_most_connections, "idle-drop", "peer-unreachable", "packet-loss"),
    "reset-injected": _during(_most_connections, "idle-drop"),
    "reset-lost": _during(_most_connections, "idle-drop", "fin-lost", "packet-loss"),
    "peer-unreachable": _during(_most_connections, "reset-lost", "idle-drop")
    | _whenever(_a_server, "lookup-unreachable"),
    "accept-queue-overflow": _during(_a_server, "server-stalled"),
    "zero-window": _during(_a_connection, "server-stalled", "stuck-consumer") | _during(_a_sufferer, *_OUTAGES),
    "server-stalled": _during(_a_sufferer, *_CUTS, "metadata-session-lost"),
    "slow-bookie": _during(_a_server, *_OUTAGES),
    "bookie-errors": _during(_a_server, *_OUTAGES),
    "ensemble-change": _during(_a_server, *_OUTAGES, "bookie-errors", "slow-bookie"),
    "read-failover": _during(_a_server, *_OUTAGES, "bookie-errors", "slow-bookie"),
    "metadata-session-lost": _during(_its_client_is_down, *_OUTAGES),
    "slow-publish": _during(
        _a_topic, *_OUTAGES, "bookie-errors", "slow-bookie", "metadata-session-lost", "zero-window"
    ),
    "server-errors": _during(_a_topic, *_CUTS, "fin-lost", "bookie-errors", "metadata-session-lost")
    | _during(_a_connection, "malformed-frame", "version-skew"),
    "reconnect-loop": _during(_a_connection, *_OUTAGES, "malformed-frame", "version-skew", "server-errors"),
    "connection-churn": _during(_most_connections, "reconnect-loop"),
    "duplicate-messages": _during(_a_topic, *_OUTAGES, "reconnect-loop"),
    "consumer-churn": _during(_a_connection, *_OUTAGES, "reconnect-loop", "connection-churn"),
    "stuck-consumer": _during(_a_connection, "idle-drop", "reset-lost", "peer-unreachable")
    | _whenever(_a_subscription, "cumulative-ack-on-shared"),
    "hot-key": _whenever(_a_subscription, "mixed-key-batches"),
    "prefetch-hoarding": _whenever(_a_subscription, "stuck-consumer"),
    "redelivery-loop": _whenever(_a_subscription, "ack-timeout") | _during(_a_subscription, "consumer-churn"),
    "ack-hole": _whenever(_a_subscription, *_HELD_BACK[:-1]),
    "newcomer-blocked": _whenever(_a_subscription, *_HELD_BACK),
    "key-order-broken": _whenever(_a_subscription, "ack-timeout", "redelivery-loop")
    | _during(_a_subscription, "consumer-churn"),
    "subscription-stalled": _whenever(_a_subscription, *_HELD_BACK, "hash-range-gap", "newcomer-blocked")
    | _during(_a_topic, *_OUTAGES, "read-failover"),
    "uneven-consumers": _whenever(
        _a_subscription,
        *_BAD_KEYS,
        "newcomer-blocked",
        "batch-hoarding",
        "prefetch-hoarding",
        *_HELD_BACK,
        "consumer-churn",
    ),
}


def link_causes(findings: list[Finding]) -> list[Finding]:
    """Fill in `caused_by`. A cause is as severe as the worst thing that it led to."""
    by_id = {finding.id: finding for finding in findings}
    by_rule = defaultdict(list)
    for finding in findings:
        by_rule[finding.rule].append(finding)

    def ancestors(finding: Finding) -> list[str]:
        return [finding.id, *(ancestors(by_id[finding.caused_by]) if finding.caused_by else ())]

    for symptom in findings:
        for rule, link in EXPLAINED_BY.get(symptom.rule, {}).items():
            candidates = (by_id[c.id] for c in by_rule[rule] if link(symptom.scope, c.scope))
            if cause := next((c for c in candidates if symptom.id not in ancestors(c)), None):
                by_id[symptom.id] = replace(symptom, caused_by=cause.id)
                break
    for finding in list(by_id.values()):
        for key in ancestors(finding):
            if finding.severity.rank < by_id[key].severity.rank:
                by_id[key] = replace(by_id[key], severity=finding.severity)
    return list(by_id.values())
