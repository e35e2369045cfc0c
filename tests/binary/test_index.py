from pcapflow.binary.index import Index
from pcapflow.binary.numbers import NULL


def test_keys_that_collide_survive_growth():
    index, keys = Index(), [n << 32 for n in range(-100, 100)]
    for value, key in enumerate(keys):
        index.put(key, value)
    index.put(keys[0], 999)
    assert [index.get(key) for key in keys] == [999, *range(1, 200)]
    assert index.get(1) == NULL
