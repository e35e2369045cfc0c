import pytest

from pcapflow.model.metrics import adds_up, counted


def test_counts_add_up_over_hosts_and_times_shares_and_keys_do_not():
    names = ["messages", "failed_connects", "longest_wait_s", "add_ms", "key_share", "split_keys", "segment_bytes"]
    assert list(filter(adds_up, names)) == ["messages", "failed_connects"]


@pytest.mark.parametrize(
    ("name", "number", "said"),
    [("entries", 1, "1 entry"), ("batches", 1, "1 batch"), ("changes", 1, "1 ensemble change"), ("acks", 2, "2 acks")],
)
def test_a_count_is_told_in_words(name, number, said):
    assert counted(name, number) == said
