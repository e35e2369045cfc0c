from pcapflow.binary.numbers import NULL
from pcapflow.protocols.pulsar.keys import key_hash


def test_keys_hash_as_the_broker_hashes_them():
    assert key_hash(b"key1", False) == key_hash(b"a2V5MQ==", True) == 462881061
    assert key_hash(b"key2", False) == 1936800180
    assert key_hash(b"a", True) == NULL
