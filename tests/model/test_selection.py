import pytest

from pcapflow.model.selection import Selection


def test_a_topic_may_be_short_whole_or_a_glob():
    full = "persistent://shop/eu/orders-partition-1"
    right = ["orders", "eu/orders", "shop/eu/orders", "orders-partition-1", "ord*", "shop/*", full]
    wrong = ["order", "ders", "us/orders", "orders-partition-10", "non-persistent://shop/eu/orders"]
    assert [typed for typed in right + wrong if Selection(topics=(typed,)).has_topic(full)] == right


def test_a_scalable_topic_means_all_its_segments():
    full = "segment://shop/eu/orders/0000-7fff-1"
    right = ["orders", "shop/eu/orders", "topic://shop/eu/orders", "orders/0000-7fff-1", full]
    wrong = ["eu", "orders/8000-ffff-2", "persistent://shop/eu/orders"]
    assert [typed for typed in right + wrong if Selection(topics=(typed,)).has_topic(full)] == right
    assert not Selection(topics=("eu",)).has_topic("persistent://shop/eu/0000-7fff-1")


@pytest.mark.parametrize(
    ("endpoint", "right", "wrong"),
    [
        ("10.1.0.10:6650", ["10.1.0.10", "10.1.0.10:6650", "10.1.0.3/24", "Broker-*:6650"], ["10.1.0.1", "broker-0:1"]),
        ("[fd00::1]:6650", ["FD00:0::1", "[fd00::1]:6650", "fd00::/64"], ["[fd00::1]:1", "0.0.0.0/0"]),
    ],
)
def test_a_host_may_be_an_address_endpoint_network_or_name(endpoint, right, wrong):
    names = {"10.1.0.10": ("broker-0",)}
    assert [h for h in right + wrong if Selection(hosts=(h,), host_names=names).has_endpoint(endpoint)] == right
