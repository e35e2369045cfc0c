import gzip

import pytest

from pcapflow.model.errors import InputError
from tests.support import flaws
from tests.support.capture_files import classic, section
from tests.support.network import diagnose, load

PACKETS = flaws.seen(flaws.publishing())


@pytest.mark.parametrize(("form", "place"), [(classic, 8), (section, 4)])
@pytest.mark.parametrize(("byte", "bit"), [(2, 0x40), (2, 0x01), (1, 0x04), (0, 0x08)])
def test_a_wrong_length_is_damage_and_no_cut(form, place, byte, bit):
    data = bytearray(form(PACKETS))
    data[len(form(PACKETS[:200])) + place + byte] ^= bit
    capture = load(bytes(data))
    assert "is damaged" in capture.warnings[-1]
    assert diagnose(capture).outcome.value == "incomplete"


@pytest.mark.parametrize("form", [classic, section])
def test_a_cut_anywhere_in_a_record_is_no_damage(form):
    for lacking in (1, 4, 5, 40, 60, 66):
        assert "cut short" in load(form(PACKETS)[:-lacking]).warnings[0]


@pytest.mark.parametrize(
    ("data", "start"),
    [
        (classic(PACKETS), 0),
        (classic(PACKETS), 9000),
        (section(PACKETS), 0),
        (section(PACKETS), 9000),
        (gzip.compress(classic(PACKETS), mtime=0), 0),
    ],
    ids=["pcap", "late in a pcap", "pcapng", "late in a pcapng", "gzip"],
)
def test_a_terminal_is_named(data, start):
    with pytest.raises(InputError, match="ssh -t"):
        load(data[:start] + data[start:].replace(b"\n", b"\r\n"))


def test_lines_of_text_in_a_cut_file_are_no_terminal():
    data = classic([(10**18, bytes(54) + b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")] * 9)
    assert "cut short" in load(data[:-7]).warnings[0]
