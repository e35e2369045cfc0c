"""Write TCP segments as raw IP in a pcapng file, with new checksums."""

import struct
from typing import BinaryIO

from pcapflow.engine.segment import Segment
from pcapflow.model.version import VERSION

_SECTION, _INTERFACE, _PACKET = 0x0A0D0D0A, 1, 6
_COMMENT, _APPLICATION, _RESOLUTION = 1, 4, 9
_PROGRAM = b"pcapflow "
_RAW_IP, _TCP = 101, 6
_MAX_OPTION = 0xFFFF
# MSS, window scale and SACK, and timestamps, with their lengths. Others may hold signatures or cookies.
_PLAIN_OPTIONS = {2: (4,), 3: (3,), 4: (2,), 5: (10, 18, 26, 34), 8: (10,)}


def opening(comment: str) -> bytes:
    section = struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)
    options = _options({_COMMENT: comment.encode(), _APPLICATION: _PROGRAM + VERSION.encode()})
    interface = struct.pack("<HHI", _RAW_IP, 0, 0) + _options({_RESOLUTION: b"\x09"})
    return _block(_SECTION, section + options) + _block(_INTERFACE, interface)


def is_extract(file: BinaryIO) -> bool:
    """Whether it is one section that `opening` began. A capture that was appended to an extract is a second one."""
    file.seek(0)
    head = file.read(2 * _MAX_OPTION)
    # A comment comes first. `opening` writes no other option before the application.
    comment = int.from_bytes(head[26:28], "little")
    option = head[28 + comment + -comment % 4 :]
    if not (int.from_bytes(option[:2], "little") == _APPLICATION and option.startswith(_PROGRAM, 4)):
        return False
    at, end = 0, file.seek(0, 2)
    while file.seek(at) + 8 <= end:
        kind, size = struct.unpack("<II", file.read(8))
        if kind not in ((_INTERFACE, _PACKET) if at else (_SECTION,)) or not size:
            return False
        at += size
    return at == end


def packet(s: Segment, payload: bytes, comment: str) -> bytes:
    """Link layers, tunnels, IP options and trailers are left behind."""
    data, tcp = s.data[s.ip : s.options_end].ljust(s.payload - s.ip, b"\0"), s.tcp - s.ip
    header = data[tcp : tcp + 16] + b"\0\0" + data[tcp + 18 : tcp + 20]
    header += _tcp_options(data[tcp + 20 :])
    header = header.ljust(len(data) - tcp, b"\0")
    size = len(header) + s.length
    # A length that does not fit is written as 0, as segmentation offload does.
    if data[0] >> 4 == 6:
        addresses = data[8:40]
        outer = data[:4] + struct.pack(">HBB", size * (size <= 0xFFFF), _TCP, data[7]) + addresses
    else:
        addresses, total = data[12:20], (size + 20) * (size + 20 <= 0xFFFF)
        outer = struct.pack(">BBHHBxBB", 0x45, data[1], total, s.ip_id, data[6] & 0x40, s.ttl, _TCP)
        outer += _checksum(outer + addresses) + addresses
    checksum = _checksum(addresses + struct.pack(">II", size, _TCP) + header + payload)
    whole = outer + header[:16] + checksum + header[18:] + payload
    fixed = struct.pack("<5I", 0, *divmod(s.time_ns, 1 << 32), len(whole), len(outer) + size)
    return _block(_PACKET, fixed + _padded(whole) + (_options({_COMMENT: comment.encode()}) if comment else b""))


def _tcp_options(data: bytes) -> bytes:
    kept, at = b"", 0
    while at + 1 < len(data) and data[at]:
        size = 1 if data[at] == 1 else max(data[at + 1], 2)
        if data[at] == 1 or (size in _PLAIN_OPTIONS.get(data[at], ()) and at + size <= len(data)):
            kept += data[at : at + size]
        at += size
    return kept


def _checksum(data: bytes) -> bytes:
    """A sum of 16-bit words with the carries added back is the whole number modulo 65,535."""
    return (-int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF).to_bytes(2)


def _options(values: dict[int, bytes]) -> bytes:
    cut = {code: value[:_MAX_OPTION] for code, value in values.items()}
    return b"".join(struct.pack("<HH", code, len(value)) + _padded(value) for code, value in cut.items()) + bytes(4)


def _block(kind: int, body: bytes) -> bytes:
    size = struct.pack("<I", len(body) + 12)
    return struct.pack("<I", kind) + size + body + size


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)
