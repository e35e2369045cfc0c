import os
import pickle
import signal
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import pcapflow
from pcapflow.capture.files import File
from pcapflow.pipeline import worker
from pcapflow.pipeline.blocks import Reading

CAPTURES = Path(__file__).parents[2] / "captures"
EXAMPLE = CAPTURES / "firewall-idle.pcap"


@pytest.fixture
def started(monkeypatch):
    """The workers, which even a small file now gets."""
    processes, popen = [], subprocess.Popen
    monkeypatch.setattr(worker, "pays", lambda files: True)
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: processes.append(popen(*a, **k)) or processes[-1])
    return processes


@pytest.mark.parametrize("name", ["healthy-mixed.pcap.zst", "healthy-tls.pcap.zst"])
def test_a_second_process_changes_no_table(name, request):
    keylog = list(CAPTURES.glob("healthy-tls*key*"))
    (alone,) = pcapflow.load(CAPTURES / name, keylog=keylog).points
    started, sizes = request.getfixturevalue("started"), []
    (together,) = pcapflow.load(CAPTURES / name, keylog=keylog, on_read=sizes.append).points
    assert (len(started), sum(sizes)) == (1, (CAPTURES / name).stat().st_size)
    assert together.frame_counts == alone.frame_counts != {"pulsar": {}, "bookkeeper": {}}
    for table, rows in vars(alone).items():
        if isinstance(rows, pd.DataFrame):
            pd.testing.assert_frame_equal(getattr(together, table), rows)


def test_its_errors_reach_the_caller(started, tmp_path):
    (tmp_path / "notes.pcap").write_text("no capture")
    with pytest.raises(pcapflow.InputError, match=r"notes\.pcap: the file is text"):
        pcapflow.load(tmp_path / "notes.pcap")


def test_its_death_is_an_error_and_no_short_result(started):
    items = worker.framed_elsewhere([File("a.pcap", str(EXAMPLE))], Reading(), lambda: started[0].kill())
    with pytest.raises(pcapflow.InputError, match=r"a\.pcap: the process that read it died"):
        list(items)


def test_ctrl_c_ends_it_at_once(started):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(worker.framed_elsewhere([File("a.pcap", str(EXAMPLE))], Reading(), interrupt))
    assert started[0].wait(5) == -signal.SIGKILL


def test_only_large_named_files_get_one(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    assert not worker.pays([File("a", str(EXAMPLE))])
    assert worker.pays([File("a", str(EXAMPLE))] * 20)
    with EXAMPLE.open("rb") as file:
        assert not worker.pays([File("a", f"/dev/fd/{file.fileno()}")] * 20)


def test_running_out_of_memory_there_is_said_here_without_a_traceback(started, capfd):
    class Greedy:
        def __reduce__(self):
            return bytes, (1 << 60,)

    files = [File("a.pcap", str(EXAMPLE))]
    with pytest.raises(pcapflow.InputError, match="Is memory short"):
        list(worker.framed_elsewhere(files, Reading(keys=Greedy()), lambda: None))
    assert capfd.readouterr().err == ""


def test_a_bug_there_is_named_here(started):
    with pytest.raises(pcapflow.InputError, match=r"TypeError in pcapflow\.capture\.source"):
        list(worker.framed_elsewhere([File("a.pcap", str(EXAMPLE))], Reading(block_bytes=None), lambda: None))


def test_its_death_before_it_listens_is_no_closed_pipe(started, monkeypatch):
    monkeypatch.setattr(pickle, "dump", lambda _, pipe: (started[0].kill(), started[0].wait(), pipe.write(b"job")))
    with pytest.raises(pcapflow.InputError, match="died"):
        pcapflow.load(EXAMPLE)


def test_it_ends_with_a_caller_that_was_killed(started, tmp_path):
    def die():
        started[0].stdin.close()
        started[0].wait(60)

    os.mkfifo(endless := tmp_path / "endless")
    with pytest.raises(pcapflow.InputError, match="died"):
        list(worker.framed_elsewhere([File("a.pcap", str(endless))], Reading(), die))
