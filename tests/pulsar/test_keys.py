from pcapflow.pulsar.keys import key_hash


def test_keys_hash_as_the_broker_hashes_them():
    assert key_hash(None, "key1", False) == key_hash(None, "a2V5MQ==", True) == 462881061
    assert key_hash(b"key2", "key1", True) == 1936800180
    assert key_hash(None, None, False) is key_hash(None, "a", True) is None
