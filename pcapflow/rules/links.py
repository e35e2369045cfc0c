"""What a symptom and its cause must share. A rule names its own links in `EXPLAINED_BY` and `EXPLAINS`."""

from collections.abc import Callable

from pcapflow.model.finding import Scope
from pcapflow.model.timers import REQUEST_TIMEOUT_S

# A symptom can trail its cause by a request timeout and a retry.
LAG_NS = (2 * REQUEST_TIMEOUT_S + 5) * 10**9
# It can seem to lead, too: a request that suffers was sent a moment before the first packet that shows the cause.
_LEAD_NS = 5 * 10**9

Link = Callable[[Scope, Scope], bool]


def most_connections(symptom: Scope, cause: Scope) -> bool:
    """Among many, one in common could be chance."""
    return 2 * len(set(symptom.connections) & set(cause.connections)) > len(symptom.connections)


def a_connection(symptom: Scope, cause: Scope) -> bool:
    return not set(symptom.connections).isdisjoint(cause.connections)


def a_server(symptom: Scope, cause: Scope) -> bool:
    ours, theirs = ({connection.server for connection in scope.connections} for scope in (symptom, cause))
    return not ours.isdisjoint(theirs)


def its_client_is_down(symptom: Scope, cause: Scope) -> bool:
    """The symptom's client is the server that failed. One that names sufferers was alive to have them, unless it
    comes as a long failure ends."""
    clients = {connection.client.host for connection in symptom.connections}
    servers = {connection.server.host for connection in cause.connections}
    at_its_end = cause.start_ns + _LEAD_NS < symptom.start_ns <= cause.end_ns + _LEAD_NS
    return a_connection(symptom, cause) or (clients <= servers and (at_its_end or not symptom.sufferers))


def a_topic(symptom: Scope, cause: Scope) -> bool:
    """Where a late start hides the topics' names, the producers' connections stand in."""
    return (
        not set(symptom.topics).isdisjoint(cause.topics) or a_connection(symptom, cause) or a_sufferer(symptom, cause)
    )


def a_sufferer(symptom: Scope, cause: Scope) -> bool:
    return not set(symptom.connections).isdisjoint(cause.sufferers)


def most_suffered(symptom: Scope, cause: Scope) -> bool:
    return 2 * len(set(symptom.connections) & set(cause.sufferers)) > len(symptom.connections)


def a_subscription(symptom: Scope, cause: Scope) -> bool:
    return not set(symptom.subscriptions).isdisjoint(cause.subscriptions)


def during(link: Link, *rules: str) -> dict[str, Link]:
    """The symptom begins while the cause lasts, or soon after."""

    def linked(symptom: Scope, cause: Scope) -> bool:
        return cause.start_ns - _LEAD_NS <= symptom.start_ns <= cause.end_ns + LAG_NS and link(symptom, cause)

    return dict.fromkeys(rules, linked)


def whenever(link: Link, *rules: str) -> dict[str, Link]:
    """For causes that are a setting or a habit, which has no moment of onset."""
    return dict.fromkeys(rules, link)


# Causes that have the same symptoms, best explanation first.
CUTS = ("idle-drop", "reset-lost", "peer-unreachable", "reset-injected")
OUTAGES = (*CUTS, "server-stalled", "packet-loss")
HELD_BACK = ("stuck-consumer", "ack-timeout", "redelivery-loop", "cumulative-ack-on-shared")
