"""Suspect that two hosts tell of the same connections under different addresses."""

from pcapflow.fleet.faults import Sighting
from pcapflow.model.selection import split_endpoint


def across_nat(one: Sighting, other: Sighting) -> bool:
    return _renames(one, other) or _renames(other, one)


def _renames(here: Sighting, there: Sighting) -> bool:
    """Whether `here` was captured on a server that never saw the address of a client that `there` saw talk to it."""
    paths = here.coverage.paths if here.coverage else ()
    ends = [{path.client_host, split_endpoint(path.server)[0]} for path in paths]
    # With one peer only, the capture may be from either end.
    if not ends or len(home := set.intersection(*ends)) != 1:
        return False
    seen, served = set.union(*ends), {server for _, server in _hosts(here)} & home
    return any(server in served and client not in seen for client, server in _hosts(there))


def _hosts(one: Sighting) -> set[tuple[str, str]]:
    parts = (name.partition(">") for name in one.finding.scope.connections)
    return {(split_endpoint(client)[0], split_endpoint(server)[0]) for client, _, server in parts}
