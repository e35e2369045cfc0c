"""Headers, byte for byte as scapy builds them, which takes it over a millisecond a packet. Checksums stay zero."""

import socket
import struct

from scapy.layers.inet import TCP

_MACS = bytes.fromhex("020000000002 020000000001")


def tcp_segment(source_port, target_port, seq, ack, flags, window, options=()):
    """`flags` and `options` are in scapy's notation."""
    extra = bytes(TCP(options=options, chksum=0))[20:] if options else b""
    bits = sum(1 << "FSRPAUEC".index(flag) for flag in flags)
    numbers = seq % 2**32, ack % 2**32 if "A" in flags else 0
    return struct.pack(">HHIIBBH4x", source_port, target_port, *numbers, (20 + len(extra)) << 2, bits, window) + extra


def ip_frame(source, target, ttl, ip_id, segment):
    if ":" in source:
        ends = socket.inet_pton(socket.AF_INET6, source) + socket.inet_pton(socket.AF_INET6, target)
        return _MACS + struct.pack(">HB3xHBB", 0x86DD, 0x60, len(segment), 6, ttl) + ends + segment
    ends = socket.inet_aton(source) + socket.inet_aton(target)
    return _MACS + struct.pack(">HBxHH2xBB2x", 0x0800, 0x45, 20 + len(segment), ip_id, ttl, 6) + ends + segment
