"""What a symptom and its cause must share. A rule names its own links in `EXPLAINED_BY` and `EXPLAINS`."""

from collections.abc import Callable

from pcapflow.model.finding import Scope
from pcapflow.model.timers import REQUEST_TIMEOUT_S

# A symptom can trail its cause by a request timeout and a retry.
LAG_NS = (2 * REQUEST_TIMEOUT_S + 5) * 10**9
# It can seem to lead, too: a request that suffers was sent a moment before the first packet that shows the cause.
_LEAD_NS = 5 * 10**9


class Reach:
    """A `Scope` as sets. Each symptom is held against each possible cause, so they are made once."""

    def __init__(self, scope: Scope) -> None:
        self.start_ns, self.end_ns = scope.start_ns, scope.end_ns
        self.connections, self.sufferers = set(scope.connections), set(scope.sufferers)
        self.streams = len(scope.connections)  # A port that is used again counts again.
        self.servers = {connection.server for connection in scope.connections}
        self.client_hosts = {connection.client.host for connection in scope.connections}
        self.server_hosts = {server.host for server in self.servers}
        self.hosts, self.topics, self.subscriptions = set(scope.hosts), set(scope.topics), set(scope.subscriptions)


Link = Callable[[Reach, Reach], bool]


def most_connections(symptom: Reach, cause: Reach) -> bool:
    """Among many, one in common could be chance."""
    return 2 * len(symptom.connections & cause.connections) > symptom.streams


def a_connection(symptom: Reach, cause: Reach) -> bool:
    return bool(symptom.connections & cause.connections)


def a_server(symptom: Reach, cause: Reach) -> bool:
    return bool(symptom.servers & cause.servers)


def its_client_is_down(symptom: Reach, cause: Reach) -> bool:
    """The symptom's client is the server that failed. One that names sufferers was alive to have them, unless it
    comes as a long failure ends."""
    is_its_server = symptom.client_hosts <= cause.server_hosts
    at_its_end = cause.start_ns + _LEAD_NS < symptom.start_ns <= cause.end_ns + _LEAD_NS
    return a_connection(symptom, cause) or (is_its_server and (at_its_end or not symptom.sufferers))


def behind_its_server(symptom: Reach, cause: Reach) -> bool:
    """The symptom's server is a proxy, and the cause lies on its way to another server."""
    return symptom.server_hosts <= cause.client_hosts and symptom.servers.isdisjoint(cause.servers)


def a_topic(symptom: Reach, cause: Reach) -> bool:
    """Where a late start hides the topics' names, the producers' connections stand in."""
    return bool(symptom.topics & cause.topics) or a_connection(symptom, cause) or a_sufferer(symptom, cause)


def a_sufferer(symptom: Reach, cause: Reach) -> bool:
    return bool(symptom.connections & cause.sufferers)


def most_suffered(symptom: Reach, cause: Reach) -> bool:
    return 2 * len(symptom.connections & cause.sufferers) > symptom.streams


def a_subscription(symptom: Reach, cause: Reach) -> bool:
    return bool(symptom.subscriptions & cause.subscriptions)


def during(link: Link, *rules: str) -> dict[str, Link]:
    """The symptom begins while the cause lasts, or soon after."""

    def linked(symptom: Reach, cause: Reach) -> bool:
        return cause.start_ns - _LEAD_NS <= symptom.start_ns <= cause.end_ns + LAG_NS and link(symptom, cause)

    return dict.fromkeys(rules, linked)


def whenever(link: Link, *rules: str) -> dict[str, Link]:
    """For causes that are a setting or a habit, which has no moment of onset."""
    return dict.fromkeys(rules, link)


# Causes that have the same symptoms, best explanation first.
CUTS = ("idle-drop", "reset-lost", "peer-unreachable", "reset-injected")
OUTAGES = (*CUTS, "server-stalled", "packet-loss")
HELD_BACK = ("stuck-consumer", "ack-timeout", "redelivery-loop", "cumulative-ack-on-shared")
