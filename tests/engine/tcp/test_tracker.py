"""Whatever befalls a connection, and wherever the file's blocks end, the same bytes come out in order."""

import random
import struct
from collections import defaultdict

import pandas as pd
import pytest

from pcapflow.capture.files import File
from pcapflow.engine.segment import ACK, FIN, PSH, RST, SYN
from pcapflow.pipeline.blocks import Pipeline, Reading
from pcapflow.pipeline.load import load_point
from tests.support.network import START_NS, pcap

MISHAPS = ("missed", "resent", "twice", "overtakes", "probe", "window", "ttl", "pause", "damaged", "reset", "fin")


def connection(noise, port):
    """Times and IP packets, packed by hand: scapy would take minutes over so many."""
    packets, now = [], START_NS + noise.randrange(10**9)
    seq = [noise.choice((2**32 - 500, noise.randrange(2**32))) for _ in range(2)]
    ends = [[number] for number in seq]
    heard = [0, 0]
    sides = noise.choice(((0, 1), (0, 1), (0, 1), (0,)))

    def add(side, flags, at, data=b"", window=500, ttl=64):
        hosts, ports = (side + 1, 2 - side), (port, 6650)[:: 1 - 2 * side]
        ip = struct.pack(">BxHHxxBBxxII", 0x45, 40 + len(data), len(packets) + 1, ttl, 6, *hosts)
        ack = ends[1 - side][heard[side]]
        tcp = struct.pack(">HHIIBBH4x", *ports, at % 2**32, ack % 2**32, 0x50, flags, window)
        packets.append([now, ip + tcp + data if side in sides else None])

    if noise.random() < 0.6:
        add(0, SYN, seq[0] - 1)
        now += 10**7
        add(1, SYN | ACK, seq[1] - 1)
    trouble = noise.choice((0.01, 0.05, 0.3))
    for _ in range(100):
        now += int(10 ** noise.uniform(3, 8.5))
        side, mishap = noise.randrange(2), noise.choice(MISHAPS) if noise.random() < trouble else None
        now += 5 * 10**9 * (mishap == "pause")
        heard[side] = min(heard[side] + noise.choice((0, 1, 99)), len(ends[1 - side]) - 1)
        data = noise.randbytes(noise.choice((0, 1, 30)))
        add(side, ACK | PSH * bool(data), seq[side], data, 500 * (mishap != "window"), 64 - (mishap == "ttl"))
        seq[side] += len(data)
        ends[side].append(seq[side])
        if mishap == "missed":
            packets[-1][1] = None
        elif mishap == "resent":
            add(side, ACK, seq[side] - 20, bytes(20))
        elif mishap == "twice":
            packets.append(list(packets[-1]))
        elif mishap == "overtakes" and len(packets) > 1:
            packets[-1][1], packets[-2][1] = packets[-2][1], packets[-1][1]
        elif mishap in ("probe", "damaged"):
            add(side, ACK, seq[side] + (-1 if mishap == "probe" else 2**30))
        elif mishap in ("reset", "fin"):
            add(side, RST if mishap == "reset" else FIN | ACK, seq[side])
    return [(time_ns, data) for time_ns, data in packets if data]


def followed(files, block_bytes):
    sent, pipeline = defaultdict(list), Pipeline(files, Reading(block_bytes=block_bytes))

    def take(talk, side, span):
        sent[talk.connection.stream, side] += enumerate(span.data[span.at : span.until], span.offset)

    pipeline.framer.on_wire = take
    list(pipeline.blocks())
    return sent


@pytest.mark.parametrize("seed", range(6))
def test_block_sizes_change_nothing(seed, tmp_path):
    noise, path = random.Random(seed), tmp_path / "random.pcap"
    packets = [packet for port in range(40000, 40006) for packet in connection(noise, port)]
    path.write_bytes(pcap(sorted(packets, key=lambda packet: packet[0]), link_type=101))
    files, sizes = [File("", str(path))], (1 << 20, noise.randrange(7, 200))
    whole, piecemeal = (followed(files, size) for size in sizes)
    assert whole == piecemeal != {}
    assert all([at for at, _ in own] == sorted({at for at, _ in own}) for own in whole.values())
    whole, piecemeal = (load_point(files, Reading(block_bytes=size)) for size in sizes)
    for name in ("connections", "events", "silences"):
        pd.testing.assert_frame_equal(getattr(whole, name), getattr(piecemeal, name), check_exact=True)
