"""What each client library calls its settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Client:
    queue: str  # with a place for the size
    no_queue: str
    no_batches: str
    key_batches: str
    extra_buffer: str = ""


JAVA = Client(
    "receiverQueueSize({})", "receiverQueueSize(0)", "enableBatching(false)", "batcherBuilder(BatcherBuilder.KEY_BASED)"
)
_CLIENTS = {
    "Pulsar-CPP": Client(
        "receiver_queue_size={} (C++: setReceiverQueueSize)",
        "receiver_queue_size=0",
        "batching_enabled=False (C++: setBatchingEnabled)",
        "batching_type=BatchingType.KeyBased (C++: setBatchingType)",
    ),
    "Pulsar-Go": Client(
        "ReceiverQueueSize: {}",
        "EnableZeroQueueConsumer",
        "DisableBatching: true",
        "BatcherBuilderType: KeyBasedBatchBuilder",
        "Go's MessageChannel holds 10 more by default, so pass a smaller one.",
    ),
}
_UNKNOWN = Client("a receiver queue size of {}", "a receiver queue size of 0", "batching off", "key-based batching")


def client(version: object) -> Client:
    """A bare version number is an old Java or C++ client, and gets neutral words."""
    name = str(version).replace(" ", "-")
    found = (words for prefix, words in {"Pulsar-Java": JAVA, **_CLIENTS}.items() if name.startswith(prefix))
    return next(found, _UNKNOWN)
