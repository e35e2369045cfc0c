"""Frames of ZooKeeper's client protocol."""

import struct

SERVER = "10.1.0.5:2181"
PASSWORD = b"canary-password!"


def frame(body):
    return struct.pack(">I", len(body)) + body


def connect(session=0, timeout_ms=30000):
    return frame(struct.pack(">iqiqi", 0, 0, timeout_ms, session, 16) + PASSWORD + b"\0")


def connected(session=77, timeout_ms=30000):
    return frame(struct.pack(">iiqi", 0, timeout_ms, session, 16) + PASSWORD + b"\0")


def exists(xid, path=b"/"):
    return frame(struct.pack(">iii", xid, 3, len(path)) + path + b"\0")


def reply(xid, error=0, data=b""):
    return frame(struct.pack(">iqi", xid, 167, error) + data)


PING, PONG, EXPIRED = frame(struct.pack(">ii", -2, 11)), reply(-2), connected(0, 0)
CLOSE = frame(struct.pack(">ii", 9, -11))


def session(network, host, resume=0, answer=None, server=SERVER):
    connection = network.connect(host, server)
    connection.exchange(connect(resume), answer or connected())
    return connection
