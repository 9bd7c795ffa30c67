"""Worker processes on this machine."""

import logging
import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask.config
from dask.utils import format_bytes, parse_bytes

from dxm._errors import InputError, JobError, warn
from dxm._runtime.watch import LOOPBACK
from dxm._store.store import temporary_directory

# A terminal sends Ctrl-C to the workers too, but it is the client that closes them.
IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"
MAIN_GUARD = (
    'In a script, use dxm.Cluster under `if __name__ == "__main__":`, since each worker imports '
    "the script as it starts."
)
SETTINGS = {
    # Models are cached outside Dask's books, so it has nothing to spill and need not warn.
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.pause": False,
    # Dask's eager trimming makes every large temporary array fault its pages in afresh.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # Dask holds every other BLAS to one thread. Before macOS 15, a task can't do so for a Mac's.
    "distributed.nanny.pre-spawn-environ.VECLIB_MAXIMUM_THREADS": 1,
    # A job asks a silent worker's nanny. Dask would restart one whose kernel holds the GIL.
    "distributed.scheduler.worker-ttl": None,
    # A task that waits behind a long one would leave another worker idle for a second.
    "distributed.scheduler.work-stealing-interval": "100ms",
    # At their usual rates, the health checks take a tenth of a core from the workers.
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "1s",
    "distributed.worker.memory.monitor-interval": "250ms",
}


class LocalWorkers:
    def __init__(
        self, count: int | None, memory_limit: str | int | None, dashboard_address: str | None
    ) -> None:
        self.count = count
        self.memory_limit = _parse_memory(memory_limit)
        self.dashboard = _parse_dashboard(dashboard_address)

    def shape(self, wanted_bytes: float) -> tuple[int, int]:
        """How many workers, and the bytes for each."""
        from dask.system import CPU_COUNT
        from distributed.system import MEMORY_LIMIT

        count = self.count
        if count is None:
            fitting = int(MEMORY_LIMIT / (self.memory_limit or wanted_bytes))
            count = max(1, min(CPU_COUNT, fitting))
        equal_share = MEMORY_LIMIT // max(count, 1)
        return count, min(self.memory_limit or equal_share, MEMORY_LIMIT)

    @contextmanager
    def running(self, wanted_bytes: float, profiled: bool) -> Iterator[Any]:
        """Start the workers, and yield their client."""
        import distributed

        count, memory = self.shape(wanted_bytes)
        settings = SETTINGS | {"distributed.worker.profile.enabled": profiled}
        with (
            temporary_directory() as folder,
            dask.config.set({"temporary-directory": folder, **settings}),
            self._started(count, memory) as local,
            distributed.Client(local, set_as_default=False) as client,
        ):
            yield client

    def _started(self, count: int, memory: int) -> Any:
        import distributed

        try:
            return distributed.LocalCluster(
                n_workers=count,
                threads_per_worker=1,
                memory_limit=memory,
                host=LOOPBACK,
                dashboard_address=self.dashboard or _free_dashboard(),
                worker_dashboard_address=f"{LOOPBACK}:0",
                preload=[IGNORE_CTRL_C],
                silence_logs=logging.CRITICAL,
            )
        except RuntimeError as error:
            cause = str(error).rstrip(".")
            raise JobError(f"The workers didn't start: {cause}. {MAIN_GUARD}") from error


def refuse_in_a_starting_worker() -> None:
    """While a new process imports the main script, it has its name but no parent yet."""
    is_child = multiprocessing.current_process().name != "MainProcess"
    if is_child and multiprocessing.parent_process() is None:
        raise SystemExit(MAIN_GUARD)


def remedy_for(wanted_bytes: float) -> str:
    """What to do when a local worker has less memory than this."""
    from distributed.system import MEMORY_LIMIT

    if wanted_bytes <= MEMORY_LIMIT:
        return "Raise --memory-limit, or use fewer --workers"
    return (
        f"This machine has {format_bytes(MEMORY_LIMIT)} in all, whatever --memory-limit says. Use "
        "a larger one, or a cluster with --scheduler"
    )


def warn_of_crowding(count: int, needed: int) -> None:
    """It is no refusal, since the workers seldom all reach their peak at once."""
    from distributed.system import MEMORY_LIMIT

    if count * needed > MEMORY_LIMIT:
        warn(
            f"{count} workers may need {format_bytes(needed)} each, but this machine has "
            f"{format_bytes(MEMORY_LIMIT)} in all. If they are killed, use fewer --workers."
        )


def _parse_memory(limit: str | int | None) -> int | None:
    if limit is None or limit == "auto":
        return None
    try:
        size = parse_bytes(limit)
        if size > 0:
            return int(size)
    except ValueError:
        pass
    raise InputError(f"--memory-limit takes a size such as 4GB, not {limit!r}.")


def _parse_dashboard(address: str | None) -> str | None:
    if address is None:
        return None
    host, _, port = str(address).rpartition(":")
    if not port.isdigit() or int(port) > 65535:
        raise InputError(f"--dashboard-address takes HOST:PORT or :PORT, not {address!r}.")
    return f"{host or LOOPBACK}:{port}"


def _free_dashboard() -> str:
    """Dask's usual port if it is free, else any."""
    try:
        socket.create_server((LOOPBACK, 8787)).close()
    except OSError:
        return f"{LOOPBACK}:0"
    return f"{LOOPBACK}:8787"
