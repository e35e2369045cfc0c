import pytest

from tests.support.capture_files import conversation
from tests.support.network import load, pcap

SECOND = 10**9


@pytest.mark.parametrize(
    ("at", "error_s"),
    [(14, 1300), (14, -1300), (1, 10**7), (1, -(10**7)), (0, 1300), (0, -(10**7)), (-1, 10**7), (-2, -(10**7))],
)
def test_one_damaged_time_is_no_silence(at, error_s):
    packets = list(conversation()[:-4])
    packets[at] = packets[at][0] + error_s * SECOND, packets[at][1]
    capture = load(pcap(packets))
    (t,) = capture.points
    assert (len(t.silences), round(t.duration_s), round(t.connections["max_idle_s"][0])) == (0, 0, 0)
    assert "damaged time" in capture.warnings[0]
    assert packets[at][0] in (capture.summary["first_time_ns"], capture.summary["last_time_ns"])
