"""Checking a running cluster before a job relies on it."""

import importlib.metadata
from collections.abc import Sequence

from dxm._errors import InputError, JobError
from dxm._runtime import in_task
from dxm._runtime.cluster import Cluster
from dxm._runtime.watch import LOST, staffed
from dxm._store.store import Folder
from dxm._store.trees import forget


def check_workers(cluster: Cluster, folders: Sequence[Folder]) -> None:
    """Refuse workers that run other code, or that can't see the stores."""
    client = cluster._client()
    try:
        with staffed(client, cluster._worker_timeout, cluster._say):
            answers = client.run(_inspect, folders, on_error="return")
    except OSError:
        raise JobError(LOST) from None
    ours = _versions()
    for worker, answer in answers.items():
        if isinstance(answer, OSError):  # it has just left
            continue
        if isinstance(answer, Exception):
            raise JobError(
                f"Worker {worker} can't run this dxm ({answer!r}). Install version {ours} on it."
            )
        versions, hidden = answer
        if versions != ours:
            raise JobError(
                f"Worker {worker} runs version {versions}, but this command runs {ours}. "
                "Install the same version on both."
            )
        if hidden:
            raise InputError(
                f"Worker {worker} can't see {hidden}. Workers read and write stores themselves: "
                "use an s3:// URL, or a path that is the same on every machine (in `fit`, pass it "
                "as `workspace`)."
            )


def _versions() -> str:
    zarr_major, _, _ = importlib.metadata.version("zarr").partition(".")
    return f"dxm {in_task.build()} with Zarr {zarr_major}"


def _inspect(folders: Sequence[Folder]) -> tuple[str, str | None]:
    forget()  # what a killed job left in memory
    return _versions(), _blind_to(folders)


def _blind_to(folders: Sequence[Folder]) -> str | None:
    for folder in folders:
        try:
            if not folder.files.children(folder.path):
                return folder.files.url
        except JobError as error:
            return f"{folder.files.url} ({error})"
    return None
