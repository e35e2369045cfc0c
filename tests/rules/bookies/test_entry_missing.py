import pytest

from tests.support import bookkeeper
from tests.support.network import Network

ENOENTRY = 2


@pytest.mark.parametrize(
    ("results", "every_s", "flags", "found"),
    [
        ([ENOENTRY] * 3, 15, 0, 1),
        ([ENOENTRY] * 3 + [0], 15, 0, 0),
        ([ENOENTRY] * 2, 15, 0, 0),
        ([ENOENTRY] * 5, 0.1, 0, 0),
        ([ENOENTRY] * 3, 3600, 0, 0),
        ([ENOENTRY] * 3, 15, 1, 0),
    ],
)
def test_reads_of_one_entry(results, every_s, flags, found):
    network = Network()
    talk = network.connect("10.1.0.10", "10.1.0.21:3181")
    for result in results:
        talk.exchange(bookkeeper.read(7, 5, flags), bookkeeper.read_reply(7, 5, result))
        network.wait(every_s)
    assert len(network.diagnose(select="entry-missing").findings) == found
