"""Noticing that a cluster can't finish a job, where Dask would wait for ever."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from dask.utils import format_bytes

from dxm._errors import JobError

RESUME = "Finished blocks are kept: the same command, without --overwrite, resumes."
LOST = f"The connection to the scheduler was lost. {RESUME}"
LOOK_SECONDS = 1.0
PAUSE_SECONDS = 5.0  # a short pause, as for collecting garbage, is waited out

Workers = dict[str, dict[str, Any]]  # what the scheduler says of each address


def workers_of(client: Any) -> Workers:
    return dict(client.scheduler_info(n_workers=-1).get("workers", {}))


def _is_running(worker: dict[str, Any]) -> bool:
    return bool(worker["status"] == "running")


def _is_working(worker: dict[str, Any]) -> bool:
    """A paused worker takes no new task, but finishes the one that it has."""
    return _is_running(worker) or bool(worker["metrics"].get("task_counts", {}).get("executing"))


def no_workers_error(workers: Workers, timeout: float) -> JobError:
    if any(worker["status"] == "paused" for worker in workers.values()):
        return JobError(
            f"Every worker has been paused for {timeout:g} s, as Dask does when their memory is "
            f"nearly full. Restart them with more memory. {RESUME}"
        )
    return JobError(
        f"The scheduler has had no worker for {timeout:g} s. Start some, or wait longer with "
        f"--worker-timeout. If they died, they may need more memory. {RESUME}"
    )


def memory_deaths(client: Any, since: float, stage: str) -> JobError | None:
    """The error for a stage that failed after a nanny had killed its worker, if one has."""
    if client.status != "running":
        return None
    with suppress(OSError):
        events = client.get_events("worker-restart-memory")
        if deaths := [event for moment, event in events if moment >= since]:
            last = deaths[-1]
            return JobError(
                f"Worker {last['worker']} ran out of memory during {stage}, and was killed at "
                f"{format_bytes(last['rss'])}. Raise --memory-limit, or use fewer or larger "
                f"workers. {RESUME}"
            )
    return None


@contextmanager
def waiting_for_workers(
    client: Any, timeout: float, say: Callable[[str], None]
) -> Iterator[Workers]:
    """The workers, once one of them takes tasks.

    An adaptive cluster starts a worker only for a task, and keeps it while it holds a result.
    """
    if client.status != "running":
        raise JobError(LOST)
    demand = client.submit(int, key=f"wait-for-worker-0{secrets.token_hex(6)}")
    try:
        yield _await_workers(client, timeout, say)
    finally:
        demand.release()


def _await_workers(client: Any, timeout: float, say: Callable[[str], None]) -> Workers:
    deadline = time.monotonic() + timeout
    said = False
    while True:
        workers = workers_of(client)
        if any(map(_is_running, workers.values())):
            return workers
        if client.status == "closed":
            raise JobError(LOST)
        if any(map(_is_working, workers.values())):
            deadline = time.monotonic() + timeout
        elif time.monotonic() > deadline:
            raise no_workers_error(workers, timeout)
        if not said:
            say(f"Waiting up to {timeout:g} s for a worker.")
            said = True
        time.sleep(0.2)


class Watchdog(threading.Thread):
    """Cancels a stage's futures: all once no worker has worked for too long, or those that wait
    for a worker that is paused or gone.

    ``futures`` gives each with the workers that it is confined to. ``excluded`` workers, each
    with the reason, don't count.
    """

    def __init__(
        self,
        client: Any,
        futures: Callable[[], dict[Any, list[str] | None]],
        timeout: float,
        excluded: Mapping[str, str],
    ) -> None:
        super().__init__(daemon=True)
        self._client = client
        self._futures = futures
        self._timeout = timeout
        self._excluded = excluded
        self._any_worked = time.monotonic()
        self._each_worked: dict[str, float] = {}
        self.finished = threading.Event()
        #: Why it gave up, if it did.
        self.failure: JobError | None = None
        #: The keys of the tasks that it took from paused or departed workers, to submit again.
        self.withdrawn: set[Any] = set()
        #: Of the workers at the last look.
        self.n_threads = 0

    def run(self) -> None:
        while not self.finished.wait(LOOK_SECONDS):
            with suppress(Exception):  # a lost scheduler cancels the futures by itself
                workers = workers_of(self._client)
                self._look({a: one for a, one in workers.items() if a not in self._excluded})

    def _look(self, workers: Workers) -> None:
        now = time.monotonic()
        self.n_threads = sum(worker["nthreads"] for worker in workers.values())
        for address, worker in workers.items():
            if _is_working(worker) or address not in self._each_worked:
                self._each_worked[address] = now
        if any(map(_is_working, workers.values())):
            self._any_worked = now
        elif now - self._any_worked > self._timeout:
            reasons = [*self._excluded.values(), str(no_workers_error(workers, self._timeout))]
            self.failure = JobError(" ".join(reasons))
            self._client.cancel(list(self._futures()))
        running = {address for address, worker in workers.items() if _is_running(worker)}
        if not running:
            return
        stalled = [a for a in workers if now - self._each_worked[a] > PAUSE_SECONDS]
        # Dask leaves a paused worker's last tasks with it, though others are idle.
        held = self._client.processing(stalled).values() if stalled else ()
        keys = {key for of_worker in held for key in of_worker}
        active = set(workers) - set(stalled)
        stuck = [
            future
            for future, confined in self._futures().items()
            if future.key in keys or (confined and active.isdisjoint(confined))
        ]
        if stuck:
            self.withdrawn.update(future.key for future in stuck)
            self._client.cancel(stuck)
