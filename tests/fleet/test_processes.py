import os
import sys
from concurrent.futures import BrokenExecutor

import psutil
import pytest

from pcapflow.fleet.processes import local_processes
from tests.support.fleet import running


def test_a_process_is_kept_and_dies_alone(capfd):
    with local_processes(1) as executor:
        first = executor.submit(os.getpid).result()
        calls = [(os.getpid,), (os.write, 2, b"last words"), (os._exit, 1), (os.getpid,)]
        same, _, death, other = [executor.submit(*call) for call in calls]
        assert same.result() == first != other.result()
        with pytest.raises(BrokenExecutor, match="its process died"):
            death.result()
    assert not psutil.pid_exists(other.result())
    assert capfd.readouterr().err == ""


def test_a_process_is_deaf_to_the_terminal_and_ends_when_its_parent_is_killed():
    code = """
import signal, time
from pcapflow.fleet.processes import local_processes
with local_processes(1) as executor:
    print(*sorted(executor.submit(signal.pthread_sigmask, signal.SIG_BLOCK, ()).result()), flush=True)
    executor.submit(time.sleep, 99).result()
"""
    with running(sys.executable, "-c", code) as parent:
        assert parent.stdout.readline() == "1 2 3\n"  # SIGHUP, SIGINT and SIGQUIT
        parent.kill()
        # Its output ends only when every process that shares it has ended.
        parent.communicate(timeout=60)
