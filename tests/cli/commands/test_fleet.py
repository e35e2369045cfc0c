import json
import os
import pickle
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest

from pcapflow.fleet.worker import analyse
from tests.support.cli import run
from tests.support.fleet import BOOKIE, PCAPFLOW, folders, readers, running, silences, soon

AS_JSON = ("--format", "json", "--select", "idle-drop")


def fleet(*arguments):
    return run("fleet", *arguments)


def during(action, *arguments):
    """`fleet` runs in this process, which saves starting another."""
    with ThreadPoolExecutor() as pool:
        acted = pool.submit(action)
        return fleet(*arguments), acted.result()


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
    assert [finding["metrics"]["connections"] for finding in report["findings"]] == [4]
    assert (report["provenance"]["command"], len(report["provenance"]["files"])) == ("fleet", 2)


@pytest.fixture
def in_process(monkeypatch):
    def read(_, job, __):
        job = pickle.loads(pickle.dumps(job))
        return pickle.loads(pickle.dumps((analyse(job), job.mapping)))

    monkeypatch.setattr("pcapflow.fleet.processes.Reader.read", read)


def test_a_gate_does_not_pass_what_was_not_read(hosts, tmp_path, in_process):
    gate = ("--select", "version-skew", "--fail-on", "info")
    assert fleet(hosts / "a", *gate).exit_code == 0
    done = fleet(hosts / "a", folders(tmp_path, b=b"junk"), *gate)
    assert done.exit_code == 2 and "--fail-on cannot pass" in done.stderr


def test_nothing_readable_is_an_error_that_writes_nothing(tmp_path, in_process):
    done = fleet(folders(tmp_path, a=b"junk"), "-o", tmp_path / "out.md")
    assert done.exit_code == 2 and "a/dump.pcap: the file is text" in done.stderr
    assert not (tmp_path / "out.md").exists()


def test_an_anonymous_report_has_the_same_verdict_and_no_real_name(hosts, tmp_path, in_process):
    folders(tmp_path, secret=b"junk")
    (tmp_path / "secret/secret.txt").touch()
    done = fleet(hosts, tmp_path / "secret", *AS_JSON, "--mapping", tmp_path / "map.json")
    (drop,) = json.loads(done.stdout)["findings"]
    assert [drop["metrics"][name] for name in ("survived_idle_s", "killed_idle_s", "connections")] == [600, 900, 4]
    assert drop["seen_at"] == ["anon-folder-1", "anon-folder-2"]
    for real in ("10.1.0.", "10.2.0.", "secret", "dump.pcap", hosts.name):
        assert real not in done.stdout
    assert "secret/dump.pcap" in done.stderr
    saved = json.loads((tmp_path / "map.json").read_text())["stand_ins"]["address"]
    assert {saved["10.1.0.1"], saved["10.1.0.2"], saved[BOOKIE[:-5]] + ":3181"} == set(drop["subjects"])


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
    def kill():
        soon(lambda: readers(psutil.Process()))[0].kill()

    done, _ = during(kill, hosts, *AS_JSON, "--jobs", "1")
    report = json.loads(done.stdout)
    assert report["unread"] == [f"{hosts / 'a'}: its process was killed by signal 9, perhaps for lack of memory"]
    assert report["unread"][0] in done.stderr
    assert (done.exit_code, report["findings"][0]["subjects"][0]) == (0, "10.1.0.2")


def hear_ctrl_c():
    # A shell's background jobs inherit it as ignored.
    return signal.signal(signal.SIGINT, signal.default_int_handler)


def test_ctrl_c_ends_every_process_without_a_word(hosts):
    with running(*PCAPFLOW, "fleet", hosts, "--jobs", "2", start_new_session=True, preexec_fn=hear_ctrl_c) as process:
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


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The tests wear it down, in their order."""
    folder = tmp_path_factory.mktemp("dask")
    card = folder / "scheduler.json"
    # Dask serves HTTP even without a dashboard, so that is bound to loopback too.
    shared = ("--scheduler-file", card, "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with ExitStack() as stack:

        def dask(*argv):
            return stack.enter_context(running(sys.executable, "-m", "dask", *argv, *shared, cwd=folder))

        dask("scheduler", "--port", "0")
        workers = [dask("worker", "--nthreads", "1", "--no-nanny", "--local-directory", folder) for _ in range(2)]
        address = json.loads(soon(lambda: card.exists() and card.read_text()))["address"]
        yield SimpleNamespace(
            address=address,
            workers=workers,
            busy=lambda: next(((worker, found[0]) for worker in workers if (found := readers(worker))), None),
        )


def test_ctrl_c_ends_the_processes_on_a_dask_cluster(hosts, cluster):
    def interrupt():
        _, reader = soon(cluster.busy)
        reader.suspend()  # It cannot end by finishing.
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = hear_ctrl_c()
    done, _ = during(interrupt, hosts / "a", "--scheduler", cluster.address)
    signal.signal(signal.SIGINT, before)
    assert (done.exit_code, done.output) == (130, "")
    soon(lambda: not cluster.busy())


def test_a_dask_cluster_that_loses_a_worker_gives_the_local_report(hosts, local, cluster):
    done, _ = during(lambda: soon(cluster.busy)[0].kill(), hosts, *AS_JSON, "--scheduler", cluster.address)
    assert (done.exit_code, done.stderr, done.stdout) == (0, "", local)


def test_a_dask_worker_with_another_version_or_none_is_named_and_survives(hosts, cluster):
    from distributed import Client

    def age():
        __import__("pcapflow.model.version").model.version.VERSION = "0.0.1"

    def uninstall():
        modules = __import__("sys").modules
        modules.update(dict.fromkeys(name for name in list(modules) if name.startswith("pcapflow")))

    with Client(cluster.address, set_as_default=False) as client:
        client.wait_for_workers(1)
        for change, message in ((age, "has pcapflow 0.0.1; install"), (uninstall, "has no pcapflow; install")):
            workers = client.run(change)
            done = fleet(hosts, "--scheduler", cluster.address)
            assert done.exit_code == 2 and any(f"{worker} {message}" in done.stderr for worker in workers)
        assert client.nthreads().keys() == workers.keys()


def test_a_dask_cluster_without_workers(hosts, cluster, monkeypatch):
    monkeypatch.setattr("pcapflow.fleet.cluster._NO_WORKERS_S", 0)
    for worker in cluster.workers:
        worker.kill()
    done = fleet(hosts, "--scheduler", cluster.address)
    assert done.exit_code == 2 and "has had no worker" in done.stderr


def test_a_dask_cluster_that_fails_half_way_costs_only_the_other_hosts(hosts, cluster, monkeypatch):
    def only_the_last(_, jobs):
        yield 1, (analyse(jobs[1]), None)
        raise ConnectionError

    monkeypatch.setattr("pcapflow.fleet.cluster._Cluster._as_they_end", only_the_last)
    report = json.loads(fleet(hosts, *AS_JSON, "--scheduler", cluster.address).stdout)
    assert report["unread"] == [f"{hosts / 'a'}: the Dask cluster at {cluster.address} went away"]
    assert report["findings"][0]["subjects"][0] == "10.1.0.2"
