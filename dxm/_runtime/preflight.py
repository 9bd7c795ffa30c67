"""Which workers a job can rely on. They are checked before it starts, and when a task fails."""

import importlib.metadata
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from dxm._errors import InputError, JobError, is_from_users_code, warn
from dxm._runtime import in_task
from dxm._runtime.cluster import Cluster
from dxm._runtime.on_worker import ask_workers
from dxm._runtime.watch import (
    LOST,
    RESUME,
    Losses,
    Watchdog,
    host_of,
    kernel_kills,
    waiting_for_workers,
    workers_of,
)
from dxm._store.files import DamagedError
from dxm._store.store import Folder
from dxm._store.trees import forget

SHARE_THE_STORES = (
    "Workers read and write stores themselves: use a bucket's URL, or a path that is the same on "
    "every machine (in `fit`, pass it as `workspace`)."
)


@dataclass
class Roster:
    """The folders that a job's workers must see, and the workers that it no longer uses."""

    folders: tuple[Folder, ...] = ()
    #: Why each one was excluded, by its address.
    excluded: dict[str, str] = field(default_factory=dict)
    token: str = field(default_factory=lambda: secrets.token_hex(6))
    losses: Losses = field(default_factory=Losses)
    #: Whether the job's tasks may run side by side, even on a worker with one thread.
    thread_safe: bool = False

    def within(self, folders: Sequence[Folder]) -> "Roster":
        """For a part of the job that uses further folders. It shares the exclusions."""
        return replace(self, folders=(*self.folders, *folders))

    def allowed(self, client: Any) -> list[str] | None:
        """The workers that may take a task, or None for any. The job ends if there is none."""
        if not self.excluded:
            return None
        others = [worker for worker in workers_of(client) if worker not in self.excluded]
        if not others:
            *_, reason = self.excluded.values()
            raise JobError(f"{reason} No other worker can go on. {RESUME}")
        return others

    def excuses(self, error: BaseException) -> bool:
        """Whether a task should be tried again. A worker that is to blame is excluded.

        What the worker failed to read is read here. If that fails too, this raises its own error.
        """
        worker = vars(error)["worker"]
        if worker in self.excluded:
            return True
        if is_from_users_code(error):
            return False
        if unseen := vars(error).get("unseen"):
            self._drop_vanished_folders()
            if not set(unseen) <= set(self.folders):
                return True
        if read_again := vars(error).get("read_again"):
            read_again()
            cause = "It failed to read a file that is sound here. Check its disk and its mounts."
        elif isinstance(error, MemoryError):
            cause = "It ran out of memory. Give it more."
        elif isinstance(error, JobError | DamagedError | OSError):
            cause = str(error).rstrip(".") + "."
        else:
            return False
        self.excluded[worker] = f"Worker {worker} failed. {cause}"
        return True

    def exclude_unfit(self, client: Any) -> None:
        """Ask every worker, for when an error doesn't say where it arose."""
        self._drop_vanished_folders()
        for worker, fault in _faults(client, self.folders).items():
            self.excluded.setdefault(worker, str(fault))

    def announce(self, client: Any) -> None:
        for reason in self.excluded.values():
            warn(f"{reason} The job went on without it.")
        for note in self.losses.notes(client):
            warn(note)

    def _drop_vanished_folders(self) -> None:
        """A folder that is gone for the client too says nothing about a worker."""
        self.folders = tuple(one for one in self.folders if one.files.children(one.path))


def check_workers(cluster: Cluster, roster: Roster) -> None:
    """Refuse workers that run other code, or that can't see the stores."""
    client, timeout = cluster._client(), cluster._worker_timeout
    try:
        with (
            waiting_for_workers(client, timeout, cluster._say) as workers,
            Watchdog(client, timeout, roster.losses),
        ):
            roster.losses.seen.update(workers)
            for worker, kills in ask_workers(client, _begin_job, on_error="ignore").items():
                roster.losses.earlier_kills[host_of(worker)] = kills
            faults = _faults(client, roster.folders)
    except OSError:
        raise JobError(LOST) from None
    for fault in faults.values():
        raise fault


def _begin_job() -> int:
    forget()  # what a killed job left in memory
    return kernel_kills()


def _faults(client: Any, folders: Sequence[Folder]) -> dict[str, Exception]:
    """What is wrong with each worker that can't serve, by its address."""
    ours = _versions()
    faults: dict[str, Exception] = {}
    for worker, answer in ask_workers(client, _inspect, folders, on_error="return").items():
        if isinstance(answer, OSError):  # it has just left
            continue
        if isinstance(answer, Exception):
            faults[worker] = JobError(
                f"Worker {worker} can't run this dxm ({answer!r}). Install version {ours} on it."
            )
            continue
        versions, hidden = answer
        if versions != ours:
            faults[worker] = JobError(
                f"Worker {worker} runs version {versions}, but this command runs {ours}. "
                "Install the same version on both."
            )
        elif hidden:
            faults[worker] = InputError(f"Worker {worker} can't see {hidden}. {SHARE_THE_STORES}")
    return faults


def _versions() -> str:
    zarr_major, _, _ = importlib.metadata.version("zarr").partition(".")
    return f"dxm {in_task.build()} with Zarr {zarr_major}"


def _inspect(folders: Sequence[Folder]) -> tuple[str, str | None]:
    return _versions(), _blind_to(folders)


def _blind_to(folders: Sequence[Folder]) -> str | None:
    for folder in folders:
        try:
            if not folder.files.children(folder.path):
                return folder.files.url
        except (JobError, InputError) as error:  # the latter for want of credentials
            return f"{folder.files.url} ({error})"
    return None


def require_sight(token: str, folders: tuple[Folder, ...]) -> None:
    """On a worker, before a task. One that joined late would take unseen files for absent ones."""
    if hidden := _blind_in_job(token, folders):
        error = JobError(f"It can't see {hidden}. {SHARE_THE_STORES}")
        error.__dict__["unseen"] = folders
        raise error


@lru_cache(maxsize=16)
def _blind_in_job(token: str, folders: tuple[Folder, ...]) -> str | None:
    """The job's ``token`` is part of the cache's key, so a worker looks once in each job."""
    return _blind_to(folders)
