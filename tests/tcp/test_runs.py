"""Runs and blocks are only ways to go faster: the results must be those of one packet at a time."""

import random
import struct
from collections import defaultdict

import pandas as pd
import pytest

from pcapflow.capture.files import File
from pcapflow.capture.segments import ACK, FIN, PSH, RST, SYN, read_segments
from pcapflow.tcp import tracker
from pcapflow.tcp.roles import connection_row
from pcapflow.tcp.runs import SortedBlock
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


def follow(path, block_bytes):
    tcp, facts = tracker.Tracker(), []
    blocks = read_segments([File("", str(path))], facts, block_bytes=block_bytes)
    deliveries = [tcp.feed(segments, START_NS) for segments in blocks] + [tcp.finish(facts[0].last_ns)]
    sent, carriers, acks = defaultdict(list), [], []
    for delivery in deliveries:
        for piece in delivery.pieces:
            sent[piece.half] += enumerate(piece.data, piece.offset)
        carriers += zip(delivery.carriers.place.tolist(), delivery.carriers.serial.tolist(), strict=True)
        acks += zip(delivery.acks.place.tolist(), delivery.acks.serial.tolist(), strict=True)
    rows = [connection_row(connection, 0) for connection in tcp.connections]
    tables = [
        table.frame().sort_values(["serial", "stream"], kind="stable", ignore_index=True)
        for table in (tcp.log.events, tcp.log.silences)
    ]
    return (rows, sent, sorted(carriers), sorted(acks)), tables


@pytest.mark.parametrize("seed", range(12))
def test_runs_and_block_sizes_change_nothing(seed, tmp_path, monkeypatch):
    noise, path = random.Random(seed), tmp_path / "random.pcap"
    packets = [packet for port in range(40000, 40006) for packet in connection(noise, port)]
    path.write_bytes(pcap(sorted(packets, key=lambda packet: packet[0]), link_type=101))
    taken, take_run = [], SortedBlock.take_run
    monkeypatch.setattr(SortedBlock, "take_run", lambda *run: taken.append(take_run(*run)) or taken[-1])
    results = [follow(path, block_bytes) for block_bytes in (1 << 20, noise.randrange(2000, 9000))]
    assert any(taken)

    monkeypatch.setattr(tracker, "MIN_RUN", 10**9)
    expected, expected_tables = follow(path, 50 if seed < 3 else 1000)
    for result, tables in results:
        assert result == expected
        for table, expected_table in zip(tables, expected_tables, strict=True):
            pd.testing.assert_frame_equal(table, expected_table, check_exact=True)
