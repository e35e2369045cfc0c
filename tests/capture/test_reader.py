import bz2
import gzip
import lzma
import os
import random
import struct
import threading

import lz4.frame
import pytest

import pcapflow
from pcapflow.capture.source import zstd
from tests.support import wireshark
from tests.support.capture_files import block, classic, conversation, decoded, plain, section
from tests.support.network import load, pcap

PACKETS = conversation()
FORMATS = {
    "microseconds": classic(PACKETS),
    "big-endian": classic(PACKETS, ">"),
    "big-endian nanoseconds": classic(PACKETS, ">", 0xA1B23C4D, 1),
    "modified": classic(PACKETS, magic=0xA1B2CD34, extra=bytes(8)),
    "joined with cat": classic(PACKETS[:9]) + pcap(PACKETS[9:]),
    "pcapng": section(PACKETS),
    "big-endian pcapng": section(PACKETS, ">"),
    "two sections": section(PACKETS[:9]) + section(PACKETS[9:], ">"),
}
compressions = pytest.mark.parametrize("codec", [gzip, bz2, lzma, zstd, lz4.frame], ids=lambda codec: codec.__name__)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_frames(name):
    capture = load(FORMATS[name])
    assert (decoded(capture), capture.warnings) == (plain(), [])


@pytest.mark.parametrize("kind", ["pcap", "pcapng", "nsecpcap", "modpcap"])
def test_files_that_editcap_wrote(tmp_path, kind):
    (tmp_path / "in").write_bytes(pcap(PACKETS))
    wireshark.tool("editcap", "-F", kind, tmp_path / "in", tmp_path / "out")
    assert decoded(pcapflow.load(tmp_path / "out")) == plain()


def test_packet_numbers_are_wiresharks_across_sections_and_custom_blocks(tmp_path):
    path = tmp_path / "mixed.pcapng"
    path.write_bytes(section(PACKETS[:9]) + block(0xBAD, bytes(8)) + section(PACKETS[9:], ">"))
    theirs = wireshark.numbers(path, "tcp.len > 200", "frame.number")
    assert [(packet,) for packet in pcapflow.load(path).points[0].sends["packet"]] == theirs


@compressions
def test_compression_in_several_members_is_told_by_content(codec):
    whole = pcap(PACKETS)
    capture = load(codec.compress(whole[:1001]) + codec.compress(whole[1001:]))
    assert (decoded(capture), capture.warnings) == (plain(), [])


@compressions
def test_compressed_data_that_is_cut_short_is_read_as_far_as_it_goes(codec):
    capture = load(codec.compress(pcap(PACKETS[:-2])) + codec.compress(pcap(PACKETS[-2:]))[:30])
    assert decoded(capture) == plain()
    assert "cut short" in capture.warnings[0]


@compressions
def test_one_long_member_that_is_cut_short_keeps_most_of_its_packets(codec):
    noise = random.Random(1)
    packed = codec.compress(pcap((10**18 + n, bytes(14) + noise.randbytes(1000)) for n in range(1200)))
    assert load(packed[:-1000]).summary["packets"] > 800


@pytest.mark.parametrize("with_a_file", [False, True])
def test_a_fifo_is_read_once(tmp_path, with_a_file):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "rest").write_bytes(pcap(PACKETS[9:]))
    data = gzip.compress(pcap(PACKETS[:9] if with_a_file else PACKETS))
    threading.Thread(target=(tmp_path / "fifo").write_bytes, args=[data], daemon=True).start()
    assert decoded(pcapflow.load([tmp_path / "fifo", tmp_path / "rest"][: 1 + with_a_file])) == plain()


@pytest.mark.parametrize("name", ["microseconds", "pcapng"])
def test_a_file_cut_inside_a_packet_warns(name):
    capture = load(FORMATS[name][:-7])
    assert capture.summary["packets"] == len(PACKETS) - 1
    assert "cut short" in capture.warnings[0]


@pytest.mark.parametrize(
    "data",
    [
        classic(PACKETS) + struct.pack("<4I", 1, 1, 2**32 - 1, 60) + bytes(60),
        classic(PACKETS) + bytes(4096),
        section(PACKETS) + struct.pack("<3I", 6, 2**32 - 4, 0),
        section(PACKETS) + struct.pack("<3I", 6, 0, 0),
        section(PACKETS) + block(6, struct.pack("<5I", 9, 0, 0, 0, 0)),
        section(PACKETS) + block(6, struct.pack("<5I", 0, 0, 0, 2**31, 0)),
    ],
    ids=["huge packet", "zeros", "huge block", "empty block", "unknown interface", "overrun"],
)
def test_absurd_lengths_end_the_reading_with_a_warning(data):
    capture = load(data)
    assert decoded(capture) == plain()
    assert "is damaged" in capture.warnings[0]


@pytest.mark.parametrize("name", ["microseconds", "two sections"])
def test_random_damage_is_read_or_refused_by_name(name):
    noise = random.Random(name)
    for _ in range(20):
        data = bytearray(FORMATS[name])
        for _ in range(noise.choice((1, 5, 40))):
            data[noise.randrange(len(data))] = noise.choice((0, 255, noise.randrange(256)))
        try:
            assert load(bytes(data)).summary["tcp_packets"] <= len(PACKETS)
        except pcapflow.InputError as error:
            assert "0.pcap: the file " in str(error)


@pytest.mark.parametrize(
    ("data", "hides_packets"),
    [
        (pcap(conversation())[:-5], False),
        (gzip.compress(pcap(conversation()))[:-9], False),
        (pcap(conversation()) + b"\xff" * 99, True),
        (gzip.compress(pcap(conversation())) + b"junk", True),
    ],
    ids=["cut", "cut gzip", "damaged", "damaged gzip"],
)
def test_damage_may_hide_packets_and_a_cut_does_not(data, hides_packets):
    (file,) = load(data).points[0].files
    assert (len(file.warnings), file.packets_left_out) == (1, hides_packets)
