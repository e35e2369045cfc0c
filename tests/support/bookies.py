"""A broker that talks to three bookies."""

from tests.support.bookkeeper import add, added, read, read_reply
from tests.support.network import Network

A, B, C = "10.1.0.21:3181", "10.2.0.22:3181", "10.2.0.23:3181"
NO_ENTRY, IO_ERROR, FENCED, READ_ONLY, TOO_MANY = 2, 101, 104, 105, 106
FENCE, RECOVER = 1, 5


class Broker(Network):
    def __init__(self):
        super().__init__()
        self.to = {bookie: self.connect("10.1.0.10", bookie) for bookie in (A, B, C)}

    def write(self, entry, *bookies, ledger=7, result=0):
        for bookie in bookies:
            self.to[bookie].exchange(add(ledger, entry), added(ledger, entry, result))

    def fence(self, *bookies, ledger=7):
        for bookie in bookies:
            self.to[bookie].exchange(read(ledger, -1, FENCE), read_reply(ledger, -1))

    def recover(self, *bookies, ledger=7):
        self.fence(*bookies, ledger=ledger)
        self.to[bookies[0]].exchange(read(ledger, 1, RECOVER), read_reply(ledger, 1, NO_ENTRY))

    def judge(self, **options):
        return self.diagnose(select=["bookies"], **options)
