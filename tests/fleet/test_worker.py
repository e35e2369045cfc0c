import gzip
import lzma
from pathlib import Path

from pcapflow.fleet.combined import combined
from pcapflow.fleet.hosts import Job, find_hosts
from pcapflow.fleet.worker import analyse
from pcapflow.report.as_html import render_html
from pcapflow.report.as_markdown import render_markdown
from pcapflow.report.as_text import render_text
from tests.support.fleet import folders, silences
from tests.support.network import only, pcap

CAPTURES = Path(__file__).parents[2] / "captures"


def read(parent, **options):
    return combined({host.name: analyse(Job(host, ".", **options)) for host in find_hosts([str(parent)])})


def test_a_parent_is_the_same_as_its_folders_and_like_names_stay_apart(tmp_path):
    for zone in ("east", "west"):
        (tmp_path / zone).mkdir()
        folders(tmp_path / zone, broker=b"", **{f"{zone}-app": b""})
    hosts = find_hosts([str(tmp_path)])
    assert [host.name for host in hosts] == [
        f"{tmp_path}/east/broker",
        "east-app",
        f"{tmp_path}/west/broker",
        "west-app",
    ]
    assert find_hosts([host.folder for host in reversed(hosts)] * 2) == hosts


def test_a_rotated_set_in_mixed_compression_among_other_files(tmp_path):
    packets = [packet[:2] for packet in silences("10.1.0.1", 300, 900).packets]
    files = {
        "dump.pcap.gz": gzip.compress(pcap(packets[:10])),
        "dump.pcap1.xz": lzma.compress(pcap(packets[10:])),
        "dump.pcap2": b"",
        "old.pcap": b"\xff" * 99,
        "notes.txt": b"taken at noon",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    report = read(tmp_path, select=("idle-drop",))
    assert [len(point.files) for point in report.captures] == [3]
    assert only(report, "idle-drop").metrics["killed_idle_s"] == 900
    for render in (render_text, render_markdown, render_html):
        assert "old.pcap" in render(report) and "notes.txt" in render(report)


def test_an_unread_capture_is_no_all_clear_and_a_stray_file_is(tmp_path):
    folders(tmp_path, a=silences("10.1.0.1", 300).file())
    (tmp_path / "notes.txt").write_text("taken at noon")
    assert "not an all-clear" not in render_text(read(tmp_path))
    assert "not an all-clear" in render_text(read(folders(tmp_path, b=b"junk")))


def test_a_key_log_serves_each_host(tmp_path):
    folders(tmp_path, a=(CAPTURES / "healthy-tls.pcap.zst").read_bytes())
    report = read(tmp_path, keylogs=(str(CAPTURES / "healthy-tls.keylog"),), select=("idle-drop",))
    assert "published message" in report.captures[0].seen
