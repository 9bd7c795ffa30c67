"""Mapping a function over tasks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from dxm._runtime import in_task
from dxm._runtime.cluster import current
from dxm._runtime.progress import Progress
from dxm._store.store import Folder
from dxm._store.trees import forget

T = TypeVar("T")


def progress(stage: str, total: int, *, done: int = 0, unit: str = "block") -> Progress:
    return Progress(stage, total, shown=current()._progress, done=done, unit=unit)


def map_tasks(
    stage: str,
    function: Callable[..., T],
    tasks: Sequence[tuple[Any, ...]],
    *,
    shared: tuple[Any, ...] = (),
    small_results: bool = True,
    done: int = 0,
    quiet: bool = False,
    on_dashboard: bool = False,
) -> Iterator[T]:
    """Yield ``function(*shared, *task)`` for each task, in order, so that sums are repeatable.

    ``shared`` travels to each worker once. A task may run twice, and must come out the same.
    ``done`` counts the stage's tasks that an earlier attempt finished. A stage stays
    ``on_dashboard`` until the job ends; Dask then repeats the tasks of any worker that it loses.
    """
    if not tasks:
        return
    cluster = current()
    client = cluster._client()
    shown = cluster._progress and not quiet
    with Progress(stage, done + len(tasks), shown=shown, done=done) as bar:
        if client is None:
            for args in tasks:
                result = in_task.call(in_task.build(), function, *shared, *args)
                bar.advance()
                yield result
        else:
            from dxm._runtime.remote import run_on

            timeout = cluster._worker_timeout
            kept = cluster._finished if on_dashboard else None
            yield from run_on(
                client, stage, function, tasks, shared, small_results, timeout, bar.advance, kept
            )


def run_task(stage: str, function: Callable[..., T], *args: Any) -> T:
    [result] = map_tasks(stage, function, [args], quiet=True)
    return result


def count_workers() -> int:
    """Those that run this caller's tasks just now. Within a task, that is the one worker."""
    client = current()._client()
    if client is not None:
        with suppress(OSError):  # the next task reports a lost scheduler
            return max(len(client.nthreads()), 1)
    return 1


def memory_here() -> int:
    """The bytes that this worker may use, or outside one, this process."""
    from distributed import get_worker, system

    with suppress(ValueError):  # this is no worker
        return int(get_worker().memory_manager.memory_limit or system.MEMORY_LIMIT)
    return int(system.MEMORY_LIMIT)


def warm_up(stage: str, function: Callable[..., T], *args: Any, most: int) -> T:
    """Run one task on up to ``most`` workers, so that they fill their caches at the same time."""
    copies = min(count_workers(), max(most, 1))
    result, *_ = map_tasks(stage, function, [args] * copies, quiet=True)
    return result


def add_up(parts: Iterable[Any]) -> Any:
    """The sum of arrays, or of dictionaries of them, in their order."""
    total = None
    for part in parts:
        total = part if total is None else _add(total, part)
    return total


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, dict):
        return {key: _add(value, right[key]) for key, value in left.items()}
    return left + right


def require_memory(needed: int) -> None:
    current()._require_memory(needed)


@contextmanager
def using_stores(*folders: Folder) -> Iterator[list[Folder]]:
    """Check that the workers of a running cluster see ``folders``; free their caches afterwards.

    A folder that the job makes later can be added to the list that this yields.
    """
    cluster = current()
    if cluster._scheduler or cluster._connection is not None:
        from dxm._runtime.preflight import check_workers

        check_workers(cluster, folders)
    used = list(folders)
    try:
        yield used
    finally:
        cluster._finished.clear()
        for folder in used:
            release(folder)


def release(folder: Folder) -> None:
    """Free what this process and the workers have cached from a folder."""
    forget(folder.path)
    client = current()._connection
    if client is not None and client.status == "running":
        with suppress(Exception):  # only memory is at stake
            client.run(forget, folder.path, callback_timeout=5)
