"""A broker and a bookie that exchange frames of either version."""

import json
import struct

from tests.support.frames import contents, lines
from tests.support.network import Network


def talk(*exchanges, handshake=True):
    network = Network()
    connection = network.connect("10.1.0.10", "10.1.0.21:50000", handshake=handshake)
    for request, reply in exchanges:
        connection.exchange(request, reply)
    return network


def v3(kind, operation, txn=1, priority=None, **fields):
    header = {"version": "VERSION_THREE", "operation": operation, "txnId": txn, "priority": priority}
    data = kind(header=header, **fields).SerializeToString()
    return struct.pack(">I", len(data)) + data


def assert_no_secrets(network):
    shown = json.dumps([lines(network), [(c.fields, c.wire()) for c in contents(network)]])
    assert "canary" not in shown
    assert b"canary".hex() not in shown
