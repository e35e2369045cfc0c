"""Why a rule cannot look, in the same words for every rule, and the capture that would let it."""

import re
from collections.abc import Iterator

import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.quality import sight
from pcapflow.model.finding import NotChecked
from pcapflow.model.ports import CLUSTER_PORTS, USUAL_PORTS
from pcapflow.model.tls import OBSTACLES
from pcapflow.pipeline.tables import Tables

_NAMES = {"pulsar": "Pulsar", "bookkeeper": "BookKeeper"}
_MISSED = "the capture missed packets"
_PAST_LIMIT = "frames past pcapflow's limits were left out"
_TLS = {f"the traffic is encrypted with TLS and {why}": (state, advice) for state, (why, advice) in OBSTACLES.items()}


@derived
def tcpdump_command(t: Tables, snap_length: int = 0) -> str:
    """A capture of the ports that this one shows in use, or else of the usual ones."""
    servers = t.connections["server"][t.connections["protocol"].isin(USUAL_PORTS)].unique()
    ports = sorted({int(server.rpartition(":")[2]) for server in servers})[:6] or CLUSTER_PORTS
    return (
        f"tcpdump -i any -s {snap_length} -B 65536 -w again.pcap '{' or '.join(f'tcp port {port}' for port in ports)}'"
    )


def capture_again(t: Tables) -> str:
    return (
        "Capture whole packets in both directions, starting before the clients connect: they send their names only "
        f"then. The file will hold tokens and payloads, so keep it private.\n  {tcpdump_command(t)}"
    )


def _without_drops(t: Tables) -> str:
    return (
        'Capture again with a large buffer and to a local disk, until tcpdump ends with "0 packets dropped by kernel". '
        f"The file will hold tokens and payloads, so keep it private.\n  {tcpdump_command(t)}"
    )


def _on_port(t: Tables, protocol: str) -> pd.Series:
    servers = t.connections["server"]
    endings = tuple(f":{port}" for port in USUAL_PORTS[protocol])
    return servers.isin([server for server in servers.cat.categories if server.endswith(endings)])


def may_speak(t: Tables, protocol: str) -> pd.Series:
    """The connections that speak it, or might: unreadable ones on its usual ports."""
    c = t.connections
    on_others = [_on_port(t, other) for other in USUAL_PORTS if other != protocol]
    unreadable = (c["protocol"] == "tls") | (c["protocol"].isna() & (c["cut_bytes"] > 0))
    # TLS on an unusual port may be anything, so it counts only where nothing else was recognised.
    anywhere = ~pd.concat(on_others, axis=1).any(axis=1) & (not c["protocol"].isin(USUAL_PORTS).any())
    return (c["protocol"] == protocol) | (unreadable & (_on_port(t, protocol) | anywhere))


def one_way(t: Tables) -> Iterator[NotChecked]:
    """For rules that judge by what is not answered."""
    if sight(t)["one_way"].any():
        yield _spot(t, sight(t)["one_way"], t.connections["packets"] > 0, "only one direction was captured")


@derived
def unreadable(t: Tables, protocol: str) -> tuple[NotChecked, ...]:
    """What hides frames of that protocol. A rule reports these, and judges the connections that `sight` calls whole."""
    c, own = t.connections, may_speak(t, protocol)
    if not own.any():
        return (NotChecked(f"no {_NAMES[protocol]} traffic in this capture", blind=False),)
    past_limit = (c["abandoned_bytes"] > 0) | (c["large_frames"] > 0) | (c["dropped_tls_bytes"] > 0)
    causes = {
        "only one direction was captured": sight(t)["one_way"],
        "the snap length cut frames short": c["cut_bytes"] > 0,
        # A server that hangs up on a TLS hello hides nothing.
        **{reason: (c["tls"] == state) & (c["server_bytes"] > 0) for reason, (state, _) in _TLS.items()},
        _MISSED: (c["missed_bytes"] > c["abandoned_bytes"])
        | ((c["skipped_bytes"] > 0) & (c["cut_bytes"] == 0) & ~past_limit),
        _PAST_LIMIT: past_limit,
    }
    return tuple(_spot(t, rows & own, own, reason) for reason, rows in causes.items() if (rows & own).any())


def lacks_a_protocol(gap: NotChecked) -> bool:
    """Nobody expects consumers on a bookie, so beside other captures such a reason says least."""
    return bool(re.fullmatch(r"no \w+ traffic in this capture", gap.reason))


def unreadable_in_both(t: Tables) -> list[NotChecked]:
    """For rules to which either protocol will do, so that the absence of one is no gap."""
    gaps = [*unreadable(t, "pulsar"), *unreadable(t, "bookkeeper")]
    absent = [gap for gap in gaps if not gap.blind]
    return absent[:1] if len(absent) > 1 else [gap for gap in gaps if gap.blind]


def _spot(t: Tables, hidden: pd.Series, among: pd.Series, reason: str) -> NotChecked:
    where = "" if hidden.sum() == among.sum() else f" on {hidden.sum():,} of {among.sum():,} connections"
    if reason == _PAST_LIMIT:
        return NotChecked(reason + where, "Cut out the time before or after them with `editcap -A START -B END`.")
    if reason == _MISSED:
        return NotChecked(reason + where, _without_drops(t))
    return NotChecked(reason + where, _TLS[reason][1] if reason in _TLS else capture_again(t))
