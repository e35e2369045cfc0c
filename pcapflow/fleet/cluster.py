"""Run the hosts on a Dask cluster. Dask gives the hosts of a worker that dies to another."""

import logging
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from pcapflow.fleet.jobs import Answer, Job, Run, unread
from pcapflow.fleet.processes import Reader
from pcapflow.model.errors import InputError
from pcapflow.model.version import VERSION

# A scheduler that is there answers far sooner.
_CONNECT_S = 4
# Long enough for a nanny to restart the last worker.
_NO_WORKERS_S = 15
_POLL_S = 0.5


@contextmanager
def dask_cluster(address: str) -> Iterator[Run]:
    distributed = _dask()
    # The client would log tracebacks of what is reported here in a line.
    for name in ("distributed", "distributed.client", "tornado", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if not address.strip():
        raise InputError("--scheduler needs an address, such as tcp://dask-scheduler:8786")
    try:
        client = distributed.Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"no Dask scheduler answers at {address} ({error})") from None
    with client:
        yield _Cluster(client, address).run


def _dask() -> Any:
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'pcapflow[dask]'") from None
    return distributed


class _Unstaffed(Exception):
    pass


class _Cluster:
    """One that fails half-way costs only the hosts that are not yet read."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._failure = ""
        self._answered = False

    def run(self, jobs: list[Job]) -> Iterator[Answer]:
        answers: dict[int, Answer] = {}
        told = 0
        try:
            for at, answer in () if self._failure else self._as_they_end(jobs):
                answers[at], self._answered = answer, True
                while told in answers:
                    yield answers[told]
                    told += 1
        except InputError:
            raise
        except _Unstaffed:
            self._failure = f"the Dask scheduler at {self._address} has had no worker for {_NO_WORKERS_S} s"
        except Exception as error:  # Dask raises here whatever went wrong anywhere in the cluster.
            cause = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(": ")
            lost = self._client.status != "running" or isinstance(error, OSError)
            self._failure = f"the Dask cluster at {self._address} " + ("went away" if lost else f"failed ({cause})")
        if self._failure and not self._answered:
            raise InputError(self._failure)
        for at, job in enumerate(jobs[told:], told):
            yield answers.get(at) or (unread(f"{job.host.folder}: {self._failure}"), None)

    def _as_they_end(self, jobs: list[Job]) -> Iterator[tuple[int, Answer]]:
        """Each answer is fetched at once, since it would die with its worker."""
        orders = list(map(pickle.dumps, jobs))
        waiting = dict(enumerate(self._client.map(_portable_task(), orders, key="pcapflow-host", pure=False)))
        staffed = time.monotonic()
        while waiting:
            with suppress(TimeoutError), self._client.as_current():
                _dask().wait(list(waiting.values()), timeout=_POLL_S, return_when="FIRST_COMPLETED")
            for at in [at for at, future in waiting.items() if future.done()]:
                # Its worker may have died this moment.
                with suppress(TimeoutError):
                    yield at, _answer(jobs[at], waiting[at])
                    del waiting[at]
            if self._client.status != "running":
                raise ConnectionError
            if not waiting or self._client.nthreads():
                staffed = time.monotonic()
            elif time.monotonic() - staffed > _NO_WORKERS_S:
                raise _Unstaffed


def _answer(job: Job, future: Any) -> Answer:
    try:
        worker, version, pickled = future.result(_CONNECT_S)
    except _dask().KilledWorker:
        return unread(f"{job.host.folder}: each Dask worker that took it died, perhaps for lack of memory"), None
    if version != VERSION:
        has = f"pcapflow {version}" if version else "no pcapflow"
        raise InputError(f"the Dask worker at {worker} has {has}; install pcapflow {VERSION} on every worker")
    answer: Answer = pickle.loads(pickled)
    return answer


def _portable_task() -> Callable[[bytes], tuple[str, str, bytes]]:
    """A Dask worker dies of a task that it cannot unpickle. An inner function travels whole, as bytes do."""
    wanted = VERSION

    def task(order: bytes) -> tuple[str, str, bytes]:
        import importlib

        worker = importlib.import_module("distributed").get_worker().address
        try:
            version = importlib.import_module("pcapflow.model.version").VERSION
        except ImportError:
            version = ""
        if version != wanted:
            return worker, version, b""
        return worker, version, importlib.import_module("pcapflow.fleet.cluster").on_worker(order)

    return task


def on_worker(order: bytes) -> bytes:
    """A thread cannot be stopped when the client leaves, but a process can."""
    worker = _dask().get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    with closing(Reader()) as reader:
        answer = reader.read(
            pickle.loads(order), lambda: task.state == "cancelled" or worker.status.name in ("closing", "closed")
        )
    if answer is None:
        raise _dask().Reschedule
    return pickle.dumps(answer)
