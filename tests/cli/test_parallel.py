import os
import subprocess
import sys

import pytest

from pcapflow.cli.parallel import in_parallel
from pcapflow.model.errors import InputError

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="only Linux forks")


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})


def test_another_process_does_the_work():
    done = []
    assert in_parallel(os.getpid, lambda: done.append(os.getpid())) not in done
    assert done == [os.getpid()]


def test_its_error_is_ours():
    def refuse():
        raise InputError("not a capture")

    with pytest.raises(InputError, match=r"^not a capture$"):
        in_parallel(refuse, list)


def test_its_death_is_an_error():
    with pytest.raises(InputError, match="died"):
        in_parallel(lambda: os._exit(1), list)


def test_the_worker_dies_with_its_parent():
    work = "lambda: (print(flush=True), time.sleep(600))"
    script = f"import os, time; from {in_parallel.__module__} import *; os.sched_getaffinity = lambda _: (0, 1)"
    with subprocess.Popen(
        [sys.executable, "-c", f"{script}; in_parallel({work}, list)"], stdout=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        run.kill()
        # The worker holds the pipe too.
        assert run.communicate(timeout=60)[0] == b""
