"""Every recording in `lab-captures/`, by name."""

from functools import partial as case

from . import acknowledgements, clients, healthy, metadata, mistakes, network, paths, production, storage
from .consumers import keys, subscription
from .routing import key_faults

INCIDENT = case(network.idle_bookie_connections, idle_s=1200, pauses=[300, 600, 900, 1140, 1260, 1500])
CLASSIC = {"subscriptionKeySharedUseClassicPersistentImplementation": "true"}
ENTRY_METADATA = {
    "brokerEntryMetadataInterceptors": "org.apache.pulsar.common.intercept.AppendIndexMetadataInterceptor",
    "exposingBrokerEntryMetadataToClientEnabled": "true",
}
shared, keyed = case(subscription, kind="Shared"), case(subscription, kind="Key_Shared")

SCENARIOS = {
    "firewall-idle": INCIDENT,
    "firewall-idle-fixed": case(INCIDENT, keepalive_s=900),
    "firewall-reset": case(
        network.idle_bookie_connections, idle_s=240, pauses=[60, 220, 260, 330], verdict="reject with tcp reset"
    ),
    "firewall-failover": case(network.firewall_failover, language="java"),
    "pings-too-rare": case(network.pings_too_rare, language="java", idle_s=20),
    "lost-fins": case(network.lost_fins, language="java", clients=5),
    "lost-resets": network.lost_resets,
    "packet-loss": case(network.packet_loss, language="java", percent=3),
    "nat-loss-black-hole": case(paths.lossy_nat_and_black_hole, percent=8, mtu=1400),
    "pause-then-outage": case(paths.pause_then_outage, language="python", pause_s=5, outage_s=8),
    "connection-leak": case(clients.client_per_message, language="java", count=150, close=False),
    "connection-churn": case(clients.client_per_message, language="python", count=150, close=True),
    "advertised-address": case(clients.unreachable_advertised_address, language="java", advertised="10.1.0.99"),
    "accept-queue": case(clients.full_accept_queue, backlog=4, clients=20),
    "broker-pause": case(clients.broker_pause, language="java", pause_s=12, size=5000),
    "wrong-protocol": case(clients.wrong_protocol, language="java"),
    "refused-requests": case(clients.refused_requests, language="java"),
    "careless-clients": mistakes.careless_clients,
    "advertised-localhost": mistakes.advertises_localhost,
    "deduplicated-sends": clients.deduplicated_sends,
    "prefetch-queue": case(
        shared,
        language="java",
        workers=[{"work_ms": 500}],
        latecomers=[{"work_ms": 500}] * 2,
        send={"count": 40},
        watch_s=22,
    ),
    "prefetch-partitions": case(
        shared,
        language="java",
        partitions=4,
        watch_s=20,
        send={"count": 60, "gap_ms": 100},
        workers=[{"queue": 1, "work_ms": 12000}, {"queue": 1, "work_ms": 50}, {"queue": 1, "work_ms": 50}],
    ),
    "prefetch-three-tasks": case(
        shared,
        language="java",
        partitions=3,
        workers=[{"queue": 1, "work_ms": 20000}] * 3,
        send={"count": 3},
        watch_s=64,
    ),
    "batch-hoarding": case(
        shared,
        language="java",
        workers=[{"queue": 1, "work_ms": 1000}] * 3,
        producer={"batch": 100},
        send={"count": 18},
        watch_s=20,
    ),
    "stuck-consumer": case(
        shared,
        language="python",
        workers=[{"queue": 20}, {"queue": 20, "stop_after": 15}, {"queue": 20}],
        send={"count": 1500, "gap_ms": 25},
    ),
    "hot-key": case(
        keyed, language="java", workers=[{}] * 3, send={"count": 1500, "gap_ms": 3, "keys": keys(100, hot=4)}
    ),
    "mixed-key-batches": case(
        keyed,
        language="java",
        workers=[{}] * 3,
        producer={"batch": 20, "codec": "LZ4"},
        send={"count": 1500, "gap_ms": 2, "keys": keys(30)},
    ),
    "mixed-key-batches-zstd": case(
        keyed,
        language="java",
        workers=[{}] * 3,
        producer={"batch": 20, "codec": "ZSTD"},
        send={"count": 1500, "size": 600, "gap_ms": 2, "keys": keys(47)},
    ),
    "hash-range-gap": case(
        keyed,
        language="java",
        workers=[{"range": [0, 21844]}, {"range": [21845, 43689]}],
        send={"count": 600, "gap_ms": 5, "keys": keys(100)},
    ),
    "newcomer-blocked": case(
        keyed,
        language="java",
        workers=[{"poison": 7, "on_poison": "none"}],
        latecomers=[{}],
        send={"count": 100, "keys": keys(100)},
        send_again={"count": 1000, "gap_ms": 30, "keys": keys(100)},
        **CLASSIC,
    ),
    "key-faults": case(key_faults, language="python", restarts=7, distinct=23),
    "key-faults-java": case(key_faults, language="java", restarts=9, distinct=10),
    "nack-loop": case(
        shared,
        language="java",
        workers=[{"poison": 13, "on_poison": "nack", "nack_ms": 500}] * 2,
        send={"count": 100, "gap_ms": 20},
        watch_s=20,
    ),
    "ack-timeout": case(
        shared,
        language="java",
        workers=[{"work_ms": 3000, "ack_timeout_ms": 1000, "queue": 1}] * 3,
        send={"count": 12, "gap_ms": 2500},
        watch_s=15,
    ),
    "ack-hole": case(
        subscription,
        kind="Exclusive",
        language="go",
        workers=[{"poison": 20, "on_poison": "none"}],
        send={"count": 1500, "gap_ms": 50},
    ),
    "unacked-consumer": acknowledgements.CONSUMER_LIMIT,
    "unacked-subscription": acknowledgements.SUBSCRIPTION_LIMIT,
    "bookie-vanishes": case(storage.bookie_stops, how="unplug", victim="bookie2"),
    "bookie-frozen": case(storage.bookie_stops, how="freeze", victim="bookie3", bookkeeperUseV2WireProtocol="false"),
    "bookie-slow": case(storage.slow_bookie, victim="bookie2", pause_s=0.6),
    "read-failover": case(storage.reads_from_a_frozen_bookie, victim="bookie2"),
    "replica-placement": case(storage.replica_placement, topics=12),
    "full-disk-lost-session": case(metadata.full_disk_then_lost_session, victim="bookie2", session_ms=6000, cut_s=11),
    "stutter-paused-broker": case(
        metadata.stutter_then_paused_broker,
        victim="bookie1",
        session_ms=8000,
        pause_s=14,
        bookkeeperUseV2WireProtocol="false",
    ),
    "geo-duplicates": case(storage.geo_replication, cut=True),
    "two-faults": case(
        production.two_faults, languages=["java", "go", "python"], bad_worker={"stop_after": 250}, victim="bookie3"
    ),
    "healthy-mixed": case(healthy.mixed_clients, count=600),
    "healthy-operations": case(healthy.routine_operations, language="java", **ENTRY_METADATA),
    "healthy-speeds": case(
        shared,
        language="go",
        workers=[{"queue": 1, "work_ms": ms} for ms in (20, 20, 100)],
        send={"count": 900},
        watch_s=14,
    ),
    "healthy-priority": case(
        shared, language="java", workers=[{}, {}, {"priority": 1}], send={"count": 600, "gap_ms": 10}
    ),
    "healthy-keyless": case(keyed, language="java", workers=[{}] * 3, send={"count": 900, "gap_ms": 5}),
    "healthy-overlay": case(healthy.overlay, language="go"),
    "healthy-tls": healthy.tls,
    "healthy-mid-stream": case(healthy.load, rounds=2, size=2500, late_start=True),
    "load": case(healthy.load, rounds=45),
}
