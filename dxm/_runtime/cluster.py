"""Where tasks run."""

import asyncio
import logging
import math
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from dask.utils import format_bytes

from dxm._data.parameters import COUNT_OR_ZERO, NON_NEGATIVE, NONE
from dxm._errors import InputError, JobError, warn
from dxm._forking import in_forked_child
from dxm._runtime.in_task import inside_task
from dxm._runtime.local import (
    LocalWorkers,
    refuse_in_a_starting_worker,
    remedy_for,
    warn_of_crowding,
)
from dxm._runtime.watch import Watchdog, waiting_for_workers
from dxm._store.files import location_text

CONNECT_SECONDS = 20
CONNECTION_LOGGERS = ("distributed.client", "distributed.batched", "tornado.application", "asyncio")
USABLE_MEMORY = 0.8  # Dask pauses a worker beyond this share of its limit
WORKER_BYTES = 400 << 20  # an idle worker, with the kernels loaded

_current: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)
_parents_client: Any = None


class Cluster:
    """A context in which dxm's calls run on given workers. They start when first needed.

    Outside one, calls use the current Dask client, or this process if there is none. Local workers
    import the main script, so a script must use them under ``if __name__ == "__main__":``.

    Parameters
    ----------
    workers
        Local worker processes; 0 runs in this process. By default one for each core, as far as
        memory allows, and none for a job on a few thousand rows.
    scheduler
        The address of a running Dask scheduler, instead of ``workers``.
    memory_limit
        For each local worker, such as ``"4GB"``. By default the machine's memory, shared out.
        A limit above the machine's memory is cut down to that.
    dashboard_address
        ``HOST:PORT`` for local workers' dashboard. Without a host it listens on loopback.
    tls_ca_file, tls_cert, tls_key
        PEM files for a ``tls://`` scheduler.
    worker_timeout
        Seconds to go on waiting while the scheduler has no worker, or only paused ones. A frozen
        worker's tasks go to the others within this time.
    performance_report
        An HTML file to which Dask's performance report is written at the end.
    progress
        Whether to show progress on standard error.
    """

    def __init__(
        self,
        *,
        workers: int | None = None,
        scheduler: str | None = None,
        memory_limit: str | int | None = None,
        dashboard_address: str | None = None,
        tls_ca_file: str | os.PathLike[str] | None = None,
        tls_cert: str | os.PathLike[str] | None = None,
        tls_key: str | os.PathLike[str] | None = None,
        worker_timeout: float = 60.0,
        performance_report: str | os.PathLike[str] | None = None,
        progress: bool = False,
    ) -> None:
        (COUNT_OR_ZERO | NONE).check("workers", workers)
        NON_NEGATIVE.check("worker_timeout", worker_timeout)
        if scheduler and (workers is not None or memory_limit or dashboard_address):
            raise InputError(
                "--scheduler uses a running cluster, so it can't go with --workers, "
                "--memory-limit or --dashboard-address."
            )
        if performance_report is not None:
            performance_report = location_text(performance_report)
        if performance_report and workers == 0:
            raise InputError("--performance-report needs workers: drop --workers 0.")
        if performance_report and not Path(performance_report).absolute().parent.is_dir():
            raise InputError(f"The folder for {performance_report} does not exist.")
        self._tls = [os.fspath(path) for path in (tls_ca_file, tls_cert, tls_key) if path]
        if self._tls and (len(self._tls) < 3 or not str(scheduler).startswith("tls://")):
            raise InputError(
                "--tls-ca-file, --tls-cert and --tls-key go together, with --scheduler "
                "tls://HOST:PORT."
            )
        self._local = LocalWorkers(workers, memory_limit, dashboard_address)
        wishes = (workers, scheduler, memory_limit, dashboard_address, performance_report)
        self._is_asked_for = any(wish is not None for wish in wishes)
        self._scheduler = scheduler
        self._worker_timeout = worker_timeout
        self._progress = progress
        self._report = performance_report
        self._connection: Any = None
        self._finished: list[Any] = []  # futures that the dashboard should go on counting
        self._needed = WORKER_BYTES
        self._stack = ExitStack()

    def __enter__(self) -> "Cluster":
        if self._local.count != 0 and not self._scheduler:
            refuse_in_a_starting_worker()
        token = _current.set(self)
        self._stack.callback(_current.reset, token)
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._report and self._connection is None and exception[0] is None:
            warn(f"No task had to run, so {self._report} was not written.")
        try:
            self._stack.__exit__(*exception)
        finally:
            self._connection = None

    def _say(self, message: str) -> None:
        if self._progress:
            print(message, file=sys.stderr, flush=True)

    def _client(self) -> Any:
        """The Dask client, or None to run in this process."""
        if self._connection is None and self._local.count != 0:
            self._stack.enter_context(_without_logs_of_lost_connections())
            self._connection = self._connect() if self._scheduler else self._start()
            self._say(f"Dashboard: {self._connection.dashboard_link}")
            if self._report:
                file = os.fspath(self._report)
                self._stack.enter_context(_reporting(self._connection, file, self._worker_timeout))
        return self._connection

    def _start(self) -> Any:
        running = self._local.running(self._needed / USABLE_MEMORY, profiled=bool(self._report))
        return self._stack.enter_context(running)

    def _connect(self) -> Any:
        import distributed

        try:
            security = None
            if self._tls:
                ca, cert, key = self._tls
                security = distributed.Security(
                    tls_ca_file=ca,
                    tls_client_cert=cert,
                    tls_client_key=key,
                    require_encryption=True,
                )
            client = distributed.Client(
                self._scheduler, security=security, timeout=CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            secure = str(self._scheduler).startswith("tls://")
            also = ", and --tls-ca-file, --tls-cert and --tls-key" if secure else ""
            cause = str(error).partition("\n")[0].rstrip(".")
            raise JobError(
                f"Can't reach the scheduler at {self._scheduler}: {cause}. Check the address{also}."
            ) from None
        return self._stack.enter_context(client)

    @property
    def _starts_its_own(self) -> bool:
        """Whether its workers, if any, are yet to be started, and can be sized for the job."""
        return self._connection is None and not self._scheduler

    def _worker_memory(self, needed: int) -> float:
        """The smallest worker's limit, for a job that needs so many bytes in each."""
        if self._starts_its_own:
            _, limit = self._local.shape(max(self._needed, needed) / USABLE_MEMORY)
            return limit
        with waiting_for_workers(self._client(), self._worker_timeout, self._say) as workers:
            return min(
                (one["memory_limit"] or math.inf for one in workers.values()), default=math.inf
            )

    def _require_memory(self, needed: int) -> None:
        """Refuse a job that needs more than a worker may use."""
        needed += WORKER_BYTES
        self._needed = max(self._needed, needed)
        limit = self._worker_memory(needed)
        if needed > USABLE_MEMORY * limit:
            remedy = "Give the workers more memory"
            if self._starts_its_own:
                remedy = remedy_for(needed / USABLE_MEMORY)
            raise InputError(
                f"This job needs about {format_bytes(needed)} of memory in each worker, and so a "
                f"limit of {format_bytes(int(needed / USABLE_MEMORY))}, but a worker has "
                f"{format_bytes(int(limit))}. {remedy}."
            )
        if self._starts_its_own:
            count, _ = self._local.shape(self._needed / USABLE_MEMORY)
            warn_of_crowding(count, needed)


@contextmanager
def _without_logs_of_lost_connections() -> Iterator[None]:
    """Dask logs tracebacks for a lost scheduler, which the job reports in one error."""

    def is_shown(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        return not isinstance(error, OSError | asyncio.CancelledError)

    loggers = [logging.getLogger(name) for name in CONNECTION_LOGGERS]
    for logger in loggers:
        logger.addFilter(is_shown)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_shown)


@contextmanager
def _reporting(client: Any, file: str, worker_timeout: float) -> Iterator[None]:
    """After a failure nothing is written, since the scheduler may be gone."""
    import distributed

    from dxm._store.plain_files import whole_file

    report = distributed.performance_report(file, mode="inline")
    with client.as_current():
        report.__enter__()
    yield
    with whole_file(file) as partial, client.as_current(), Watchdog(client, worker_timeout):
        report.filename = str(partial)
        report.__exit__(None, None, None)


def current() -> Cluster:
    """The innermost ``Cluster``, else the current Dask client, else this process."""
    if inside_task.get():
        return Cluster(workers=0)
    if cluster := _current.get():
        return cluster
    cluster = Cluster(workers=0)
    client = _current_client()
    if client is not _parents_client:
        cluster._connection = client
    return cluster


def memory_here() -> int:
    """The bytes that this worker may use, or outside one, this process."""
    from distributed import get_worker, system

    limit = None
    with suppress(ValueError):  # this is no worker
        limit = get_worker().memory_manager.memory_limit
    cluster = _current.get()
    if cluster and cluster._local.count == 0:
        limit = limit or cluster._local.memory_limit
    return int(min(limit or system.MEMORY_LIMIT, system.MEMORY_LIMIT))


def fits_here(needed: int) -> bool:
    """Whether this process may use so many bytes beyond those of an idle worker."""
    return needed + WORKER_BYTES <= USABLE_MEMORY * memory_here()


def affordable(wanted: int, least: int) -> int:
    """The bytes that a job would like in each worker, or if those lack them, the least it needs."""
    if wanted <= least:
        return wanted
    needed = wanted + WORKER_BYTES
    return wanted if needed <= USABLE_MEMORY * current()._worker_memory(needed) else least


def _current_client() -> Any:
    """A worker has none, since a task must not wait for other tasks."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):  # this is no worker
            distributed.get_worker()
            return None
        with suppress(ValueError):  # there is no client
            return distributed.Client.current()
    return None


@in_forked_child
def _leave_parents_cluster() -> None:
    """A client's event loop runs in a thread, which a fork leaves behind."""
    global _parents_client
    _parents_client = _current_client()
    _current.set(None)
