import json
import os
import signal
import socket
import sys
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from pcapflow.cli import main
from tests.support.fleet import PCAPFLOW, folders, readers, running, silences, soon

AS_JSON = ("--format", "json", "--select", "idle-drop")


def fleet(*arguments):
    return CliRunner().invoke(main, ["fleet", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    a, b = silences("10.1.0.1", 300, 900).file(), silences("10.1.0.2", 600, 1200).file()
    return folders(tmp_path_factory.mktemp("hosts"), a=a, b=b)


@pytest.fixture(scope="module")
def local(hosts):
    return fleet(hosts, *AS_JSON, "--jobs", 1).stdout


def test_the_report_is_the_same_for_any_number_of_processes(hosts, local, tmp_path):
    done = fleet(hosts, *AS_JSON, "--jobs", 2, "--fail-on", "warning", "-o", tmp_path / "out.json")
    assert (done.exit_code, (tmp_path / "out.json").read_text()) == (1, local)
    report = json.loads(local)
    assert [finding["metrics"]["connections"] for finding in report["findings"]] == [2]
    assert (report["provenance"]["command"], len(report["provenance"]["files"])) == ("fleet", 2)


def test_nothing_readable_is_an_error_that_writes_nothing(tmp_path):
    done = fleet(folders(tmp_path, a=b"junk"), "-o", tmp_path / "out.md")
    assert done.exit_code == 2 and "a/dump.pcap: the file is text" in done.stderr
    assert not (tmp_path / "out.md").exists()


def test_bad_arguments(hosts, tmp_path):
    (tmp_path / "saved.txt").write_bytes((hosts / "a/dump.pcap").read_bytes())
    for arguments, message in (
        ([hosts / "a/dump.pcap"], "is a file"),
        ([hosts / "nowhere"], "does not exist"),
        ([hosts, "--select", "idle-drip"], "Did you mean"),
        ([hosts, "--keylog", hosts / "nowhere"], "No such file"),
        ([tmp_path, "-o", tmp_path / "saved.txt"], "will not be overwritten"),
    ):
        done = fleet(*arguments)
        assert done.exit_code == 2 and message in done.stderr


def test_a_process_that_is_killed_costs_only_its_host(hosts):
    with running(*PCAPFLOW, "fleet", hosts, *AS_JSON, "--jobs", "1") as process:
        soon(lambda: readers(process))[0].kill()
        out, errors = process.communicate()
    report = json.loads(out)
    assert report["unread"] == [f"{hosts / 'a'}: its process was killed by signal 9, perhaps for lack of memory"]
    assert report["unread"][0] in errors
    assert (process.returncode, report["findings"][0]["subjects"][0]) == (0, "10.1.0.2")


def test_ctrl_c_ends_every_process_without_a_word(hosts):
    with running(*PCAPFLOW, "fleet", hosts, "--jobs", "2", start_new_session=True) as process:
        workers = soon(lambda: found if len(found := readers(process)) == 2 else None)
        for worker in workers:
            worker.suspend()  # They cannot end by finishing.
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == 130
    assert not any(worker.is_running() for worker in workers)


def test_a_missing_extra(hosts, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    done = fleet(hosts, "--scheduler", "tcp://127.0.0.1:1")
    assert done.exit_code == 2 and "pcapflow[dask]" in done.stderr


def test_an_unreachable_scheduler(hosts, monkeypatch):
    monkeypatch.setattr("pcapflow.fleet.cluster._CONNECT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = fleet(hosts, "--scheduler", f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
    assert done.exit_code == 2 and "no Dask scheduler answers" in done.stderr


def test_a_dask_cluster_that_loses_a_worker_gives_the_local_report(hosts, local, tmp_path):
    card = tmp_path / "scheduler.json"
    # Dask serves HTTP even without a dashboard, so that is bound to loopback too.
    loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with ExitStack() as stack:

        def dask(*argv):
            return stack.enter_context(running(sys.executable, "-m", "dask", *argv, *loopback, cwd=tmp_path))

        dask("scheduler", "--port", "0", "--scheduler-file", card)
        address = json.loads(soon(lambda: card.exists() and card.read_text()))["address"]
        options = ("--nthreads", "1", "--no-nanny", "--local-directory", tmp_path)
        workers = [dask("worker", address, *options) for _ in range(2)]
        process = stack.enter_context(running(*PCAPFLOW, "fleet", hosts, *AS_JSON, "--scheduler", address))
        soon(lambda: next((worker for worker in workers if readers(worker)), None)).kill()
        out, errors = process.communicate(timeout=120)
    assert (process.returncode, errors, out) == (0, "", local)
