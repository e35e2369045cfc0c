"""What to do about each ServerError."""

BUSY = ("ProducerBusy", "ConsumerBusy")
# With the others, it is the client that asks for something it cannot have.
OF_THE_BROKER = ("UnknownError", "MetadataError", "PersistenceError", "ServiceNotReady", "TooManyRequests")

_QUOTA = "The topic's backlog quota is full. Get its slowest subscription consuming, remove it, or raise the quota."
_ADVICE = {
    "ProducerBusy": "Stop the holder if it is a leftover. Otherwise give each instance its own producer name, or none. "
    "If the error names a limit on producers, raise it.",
    "ConsumerBusy": "Stop the holder if it is a leftover. All consumers of a subscription must ask for the same type, "
    "and Exclusive admits one: use Failover for a standby, or Shared to divide the work.",
    "AuthenticationError": "Renew the client's credentials, and check that it uses a method that the broker accepts.",
    "AuthorizationError": "Grant the client's role what it needs, with `pulsar-admin namespaces grant-permission`.",
    "ProducerBlockedQuotaExceededError": _QUOTA,
    "ProducerBlockedQuotaExceededException": _QUOTA,
    "TopicNotFound": "Correct the topic's name, or create the topic.",
    "SubscriptionNotFound": "Correct the subscription's name, or create the subscription.",
    "InvalidTopicName": "Correct the topic's name.",
    "TopicTerminatedError": "A terminated topic takes no more messages. Publish to another.",
    "IncompatibleSchema": "Compare the client's schema with what `pulsar-admin schemas get TOPIC` prints.",
    "ConsumerAssignError": "Give each consumer sticky hash ranges that overlap no other's.",
    "ProducerFenced": "Another exclusive producer has taken the topic. Stop this one.",
    "TooManyRequests": "Too many lookups or topic loads are under way at once. Reuse clients; stagger their starts.",
    "ServiceNotReady": "No broker is serving the topic. Read the owner's log for why it does not load.",
    "MetadataError": "Check the broker's connection to the metadata store, and read its log.",
    "PersistenceError": "The broker cannot write. Check that enough bookies are up and writable.",
    "ChecksumError": "Entries arrive damaged. Capture at both ends to find where.",
    "UnsupportedVersionError": "Upgrade the client library.",
}


def advice(error: str) -> str:
    return _ADVICE.get(error, "Start from the error text in the proof. The broker's log has the detail at those times.")
