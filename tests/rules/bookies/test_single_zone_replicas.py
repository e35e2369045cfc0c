import pytest

from tests.support.bookies import A, B, Broker, C
from tests.support.network import not_checked, only

ZONES = ["a=10.1.0.0/24", "b=10.2.0.0/24"]


def placed():
    broker = Broker()
    broker.write(0, B, C, ledger=1)  # The capture began after the first copy.
    for entry in (1, 2):
        broker.write(entry, A, B, C, ledger=1)
        broker.write(entry, A, B, ledger=2)
        broker.write(entry, B, C, ledger=3)
    return broker


def test_copies_in_one_zone():
    finding = only(placed().judge(zones=ZONES), "single-zone-replicas")
    assert (finding.metrics, finding.subjects) == ({"ledgers": 1, "written_ledgers": 3, "entries": 2}, (B, C))


@pytest.mark.parametrize("zones", [[], ZONES[:1]])
def test_unknown_zones_are_not_one_zone(zones):
    report = placed().judge(zones=zones)
    assert report.findings == ()
    assert "--zone" in not_checked(report)["single-zone-replicas"]
