"""The producers and consumers in the JSON of `pulsar-admin topics stats` or `partitioned-stats`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from pcapflow.model.errors import InputError
from pcapflow.model.listed import Listed
from pcapflow.model.moments import parse_moment
from pcapflow.model.partitions import whole_names
from pcapflow.model.text import system_text
from pcapflow.names.files import json_object, read_text
from pcapflow.protocols.pulsar.commands import full_topic

_STAMPS = ("lastConsumedTimestamp", "lastAckedTimestamp", "lastConsumedFlowTimestamp", "lastPublishTimeStamp")
_POSITIONS = ("readPositionWhenJoining", "lastSentPositionWhenJoining")


def read_stats(arguments: Iterable[str]) -> list[Listed]:
    """Each is `FILE` or `TOPIC=FILE`. Of one that is listed twice, the later word counts."""
    listed = sorted((one for argument in arguments for one in _read(argument)), key=lambda one: one.taken_ns)
    wholes = whole_names((one.name, one.topic) for one in listed if one.name and one.topic)
    listed = [replace(one, name=wholes[one.name]) if one.name in wholes else one for one in listed]
    keys = ((x.client, x.name, x.subscription, x.connected_ns or x.source, x.producer_id, x.topic) for x in listed)
    return list(dict(zip(keys, listed, strict=True)).values())


def _read(argument: str) -> list[Listed]:
    topic, path = ("", argument) if "=" not in argument or Path(argument).exists() else argument.split("=", 1)
    # The shell leaves a ~ after = alone.
    stats = json_object(path, read_text(str(Path(path).expanduser()) if path.startswith("~/") else path)) or {}
    wrong = InputError(f"{path} is not the JSON of `pulsar-admin topics stats` or `partitioned-stats`")
    if not stats.keys() & {"subscriptions", "publishers"}:
        raise wrong
    if "layout" in stats:
        raise InputError(
            f"{path} sums up a scalable topic, and does not say which connection serves which segment. For each "
            "segment that it names, save `pulsar-admin scalable-topics segment-stats SEGMENT` and give SEGMENT=FILE"
        )
    try:
        partitions = stats.get("partitions") or {system_text(topic): stats}
        clients = [client for own in partitions.values() for _, _, client in _clients(own)]
        stamps = [int(own.get(name) or 0) * 10**6 for own in (*partitions.values(), *clients) for name in _STAMPS]
        taken_ns = max([*stamps, *(_connected_ns(client) or 0 for client in clients)])
        return [one for name, own in partitions.items() for one in _listed(own, name.strip(), path, taken_ns)]
    except (AttributeError, TypeError, ValueError, OverflowError, InputError) as error:
        raise InputError(f"{wrong}: {error}") from error


def _clients(stats: dict[str, Any]) -> Iterator[tuple[str | None, str | None, dict[str, Any]]]:
    """Each with its subscription's name and type."""
    yield from ((None, None, publisher) for publisher in stats.get("publishers") or [])
    for name, own in (stats.get("subscriptions") or {}).items():
        yield from ((name, _text(own.get("type")), consumer) for consumer in own.get("consumers") or [])


def _listed(stats: dict[str, Any], name: str, path: str, taken_ns: int) -> Iterator[Listed]:
    topic = full_topic(name) if name else None
    positions = (re.match(r"(\d+):", str(own.get(key))) for _, _, own in _clients(stats) for key in _POSITIONS)
    ledgers = frozenset(int(found[1]) for found in positions if found)
    for subscription, kind, own in _clients(stats):
        yield Listed(
            source=topic or path,
            topic=topic,
            ledgers=ledgers,
            taken_ns=taken_ns,
            name=_text(own.get("consumerName") or own.get("producerName")),
            client=_endpoint(_text(own.get("address"))),
            version=_text(own.get("clientVersion")),
            connected_ns=_connected_ns(own),
            producer_id=_number(own.get("producerId")),
            subscription=subscription,
            subscription_type=kind,
            last_sent_ns=int(own.get("lastConsumedTimestamp") or 0) * 10**6 or None,
            last_ack_ns=int(own.get("lastAckedTimestamp") or 0) * 10**6 or None,
            unacked=_number(own.get("unackedMessages")),
            permits=_number(own.get("availablePermits")),
            messages=_number(own.get("msgOutCounter")),
            bytes=_number(own.get("bytesOutCounter")),
            hash_ranges=tuple((int(first), int(last)) for first, last in own.get("keyHashRangeArrays") or []),
        )


def _text(value: Any) -> str | None:
    return str(value) if value else None


def _number(value: Any) -> int | None:
    return None if value is None else int(value)


def _connected_ns(client: dict[str, Any]) -> int | None:
    since = client.get("connectedSince")
    return parse_moment(since).offset_ns if since else None


def _endpoint(address: str | None) -> str | None:
    """Java writes `/10.0.0.1:5`, `name/10.0.0.1:5` or `/[fd00:0:0:0:0:0:0:1%2]:5`."""
    if address is None:
        return None
    host, _, port = address.strip().rpartition("/")[2].rpartition(":")
    parsed = ip_address(host.strip("[]").partition("%")[0])
    return f"[{parsed}]:{port}" if parsed.version == 6 else f"{parsed}:{port}"
