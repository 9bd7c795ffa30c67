"""Noticing that a cluster can't finish a job, where Dask would wait for ever."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dxm._errors import JobError

RESUME = "Finished blocks are kept: the same command, without --overwrite, resumes."


def no_workers(timeout: float) -> JobError:
    return JobError(
        f"The scheduler has had no worker for {timeout:g} s. Start some, or wait longer with "
        f"--worker-timeout. {RESUME}"
    )


def await_workers(client: Any, timeout: float, say: Callable[[str], None]) -> list[dict[str, Any]]:
    """The workers, once there is one."""
    deadline = time.monotonic() + timeout
    said = False
    while not (workers := client.scheduler_info(n_workers=-1).get("workers")):
        if client.status == "closed":
            raise JobError(f"The connection to the scheduler was lost. {RESUME}")
        if time.monotonic() > deadline:
            raise no_workers(timeout)
        if not said:
            say(f"Waiting up to {timeout:g} s for a worker.")
            said = True
        time.sleep(0.2)
    return list(workers.values())


class Watchdog(threading.Thread):
    """Cancels a stage's futures once the scheduler has been without workers for too long."""

    def __init__(self, client: Any, futures: Callable[[], list[Any]], timeout: float) -> None:
        super().__init__(daemon=True)
        self._client = client
        self._futures = futures
        self._timeout = timeout
        self.finished = threading.Event()
        self.gave_up = False

    def run(self) -> None:
        staffed = time.monotonic()
        while not self.finished.wait(1.0):
            with suppress(Exception):  # a lost scheduler cancels the futures by itself
                if self._client.nthreads():
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > self._timeout:
                    self.gave_up = True
                    self._client.cancel(self._futures())
