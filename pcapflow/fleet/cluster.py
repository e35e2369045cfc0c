"""Run the hosts on a Dask cluster. Dask gives the hosts of a worker that dies to another."""

import logging
import time
from contextlib import suppress
from typing import Any

from pcapflow.fleet.hosts import Job, unread
from pcapflow.fleet.processes import run_apart
from pcapflow.model.errors import InputError
from pcapflow.model.report import Report
from pcapflow.model.version import VERSION

# A scheduler that is there answers far sooner.
_CONNECT_S = 4
# Long enough for a nanny to restart the last worker.
_NO_WORKERS_S = 15
_POLL_S = 1


def run_on_cluster(jobs: list[Job], address: str) -> list[Report]:
    """In the order of `jobs`."""
    distributed = _dask()
    # The client would log tracebacks of what is reported here in a line.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"no Dask scheduler answers at {address} ({error})") from None
    with client:
        try:
            futures = client.map(_task, jobs, key="pcapflow-host", pure=False)
            _wait(client, futures)
            return [_result(job, future) for job, future in zip(jobs, futures, strict=True)]
        except InputError:
            raise
        except Exception as error:  # Dask raises here whatever went wrong anywhere in the cluster.
            cause = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(": ")
            raise InputError(
                f"the cluster at {address} failed ({cause}). "
                f"Its scheduler and workers must stay up, and have pcapflow {VERSION} installed"
            ) from None


def _dask() -> Any:
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'pcapflow[dask]'") from None
    return distributed


def _wait(client: Any, futures: list[Any]) -> None:
    staffed = time.monotonic()
    while not all(future.done() for future in futures):
        if client.nthreads():
            staffed = time.monotonic()
        elif time.monotonic() - staffed > _NO_WORKERS_S:
            raise InputError(f"the Dask scheduler has had no worker for {_NO_WORKERS_S} s")
        with suppress(TimeoutError), client.as_current():
            _dask().wait(futures, timeout=_POLL_S)


def _result(job: Job, future: Any) -> Report:
    try:
        report: Report = future.result()
    except _dask().KilledWorker:
        return unread(f"{job.host.folder}: each Dask worker that took it died, perhaps for lack of memory")
    return report


def _task(job: Job) -> Report:
    """On a worker. A thread cannot be stopped when the client leaves, but a process can."""
    if job.version != VERSION:
        raise InputError(f"a Dask worker has pcapflow {VERSION}, and this is {job.version}; install the same on all")
    worker = _dask().get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    report = run_apart(job, lambda: task.state == "cancelled" or worker.status.name in ("closing", "closed"))
    if report is None:
        raise _dask().Reschedule
    return report
