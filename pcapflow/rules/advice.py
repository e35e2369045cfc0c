"""Pieces of advice that several rules give, and that have to hold wherever Pulsar is run."""

# The metadata store may as well be Oxia or etcd.
EXPIRY_LOG = "If the metadata store is ZooKeeper, its log says `Expiring session`."


def broker_setting(key: str, value: object, note: str = "") -> str:
    """For a key that the stock broker.conf lacks. The start script passes on only the keys that it finds there."""
    return (
        f"In broker.conf, then restart the broker:\n  {key}={value}{f'    {note}' if note else ''}\n"
        f"Under Helm or Docker, name it PULSAR_PREFIX_{key}, or it is silently ignored."
    )


def sysctl_in_a_pod(safe_from: str = "") -> str:
    """A sentence to follow a sysctl. `safe_from` is the first Kubernetes that allows it in any pod."""
    if safe_from:
        return f"A pod may set it from Kubernetes {safe_from}; before that the kubelet must allow it as unsafe."
    return "In a pod, the kubelet must allow it as an unsafe sysctl."
