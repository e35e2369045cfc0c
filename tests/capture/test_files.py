import functools
import gzip
import random

import pytest

import pcapflow
from tests.support import pulsar, wireshark
from tests.support.capture_files import conversation, decoded, plain
from tests.support.network import Network, load, pcap

SECOND = 10**9


def saved(folder, files):
    """Loaded from files of those names, given in no particular order."""
    for name, packets in files.items():
        data = pcap(packets)
        (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return pcapflow.load([folder / name for name in random.Random(1).sample(list(files), len(files))])


def names(capture):
    return [[file.name.rpartition("/")[2] for file in t.files] for t in capture.points]


@pytest.mark.parametrize(
    "rotated",
    [
        ["a.pcap", "a.pcap1", "a.pcap2"],
        ["a.pcap9.gz", "a.pcap10.gz", "a.pcap11"],
        ["a.pcap2", "a.pcap0", "a.pcap1"],
        ["a-2350.pcap", "a-0000.pcap", "a-0010.pcap"],
    ],
    ids=["-C", "-C -z", "-W", "-G"],
)
def test_a_rotated_set_is_one_capture(tmp_path, rotated):
    packets = conversation()
    capture = saved(tmp_path, dict(zip(rotated, (packets[:12], packets[12:20], packets[20:]), strict=True)))
    assert (names(capture), decoded(capture), capture.warnings) == ([rotated], plain(), [])
    assert capture.points[0].sends["packet"].tolist() == [12, 4, 8, 4, 8]


@pytest.mark.parametrize(
    "last",
    [b"", gzip.compress(b"", mtime=0), pcap([]), pcap(conversation())[:50]],
    ids=["no bytes", "compressed", "no packets", "half a packet"],
)
def test_an_empty_last_file_does_no_harm(last):
    assert decoded(load(pcap(conversation()), last)) == plain()


def test_a_set_of_nothing_but_empty_files_is_refused():
    with pytest.raises(pcapflow.InputError, match="is empty"):
        load(b"", b"")


def test_a_set_that_editcap_split(tmp_path):
    (tmp_path / "whole").write_bytes(pcap(conversation()))
    wireshark.tool("editcap", "-c", 5, tmp_path / "whole", tmp_path / "part.pcapng")
    capture = pcapflow.load(tmp_path.glob("part*"))
    assert (decoded(capture), capture.warnings) == (plain(), [])


def test_brief_captures_at_two_hosts_are_two_points():
    here = conversation()[:15]
    capture = load(pcap(here), pcap((time_ns + 100_000, data) for time_ns, data in here))
    assert [len(t.sends) for t in capture.points] == [1, 1]


def test_two_hosts_sets_are_kept_apart(tmp_path):
    packets = conversation()
    files = {f"{host}.pcap{n}": packets[16 * n : 16 * n + 16] for host in ("broker1", "broker2") for n in range(3)}
    assert names(saved(tmp_path, files)) == [list(files)[:3], list(files)[3:]]


def test_a_host_that_starts_as_another_rotates_does_not_join_its_set(tmp_path):
    packets = conversation()
    files = {"a.pcap": packets[:12], "a.pcap1": packets[13:], "b.pcap": packets[12:]}
    assert names(saved(tmp_path, files)) == [["a.pcap", "a.pcap1"], ["b.pcap"]]


@functools.cache
def three_minutes():
    """Each minute's packets. Stream 0 is busy; 1 has keep-alives in the second minute; 2 is closed in it."""
    network, minutes = Network(), []
    busy, kept, closed = (network.connect("10.1.0.10", "10.1.0.21:3181") for _ in range(3))
    for minute in range(3):
        for second in range(60):
            network.wait(1)
            busy.client.keepalive()
            if (minute, second) == (1, 30):
                kept.client.keepalive()
                closed.close()
            if (minute, second) == (2, 30):
                kept.client.send(pulsar.PING)
        minutes.append([(time_ns, data) for time_ns, data, _ in network.packets])
        network.start_capture()
    return minutes


def test_a_missing_file_is_no_silence(tmp_path):
    first, _, third = three_minutes()
    capture = saved(tmp_path, {"a-1200.pcap": first, "a-1202.pcap": third})
    (t,) = capture.points
    assert "a-1202.pcap: no file covers the 61 s since the end of" in capture.warnings[0]
    assert t.connections["max_idle_s"].round().tolist() == [1, 60, 60]
    assert t.silences["idle_s"].round().tolist() == [60, 30, 29]
    assert t.silences["last_serial"].isna().tolist() == [False, True, False]


def test_a_skipped_number_shows_a_missing_file_however_short(tmp_path):
    packets = conversation()
    (warning,) = saved(tmp_path, {"a.pcap": packets[:12], "a.pcap2": packets[20:]}).warnings
    assert "Is one missing?" in warning


def test_an_answer_that_may_be_in_the_missing_file_is_not_called_absent(tmp_path):
    first, second, third = three_minutes()
    t = saved(tmp_path, {"a.pcap": first + second[:63], "a.pcap2": third}).points[0]
    assert t.silences.query("breaker == 'KEEPALIVE'")["answer"].tolist() == ["NOT_DUE"]


def test_a_rotation_in_an_ordinary_pause_keeps_the_silence_whole():
    network = Network()
    busy, quiet = (network.connect("10.1.0.10", "10.1.0.21:3181") for _ in range(2))
    for _ in range(10):
        network.wait(30)
        busy.client.send(pulsar.PING)
    quiet.client.send(pulsar.PING)
    packets = [(time_ns, data) for time_ns, data, _ in network.packets]
    capture = load(pcap(packets[:14]), pcap(packets[14:]))
    assert (capture.connections["max_idle_s"].round().tolist(), capture.warnings) == ([30, 300], [])


def test_two_rounds_of_captures_are_paired_by_how_their_names_end(tmp_path):
    packets = conversation()
    rounds = {"before-zk": packets[:12], "after-broker": packets[12:], "after-zk": packets[13:]}
    assert names(saved(tmp_path, rounds)) == [["after-broker"], ["before-zk", "after-zk"]]
