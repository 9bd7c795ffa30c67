"""Mapping a function over tasks."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from dxm._runtime import in_task
from dxm._runtime.cluster import current
from dxm._runtime.in_task import Task
from dxm._runtime.preflight import Roster, check_workers
from dxm._runtime.progress import Progress
from dxm._store.store import Folder
from dxm._store.trees import forget

T = TypeVar("T")

_roster: ContextVar[Roster | None] = ContextVar("roster", default=None)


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
) -> Iterator[T]:
    """Yield ``function(*shared, *task)`` for each task, in order, so that sums are repeatable.

    ``shared`` travels to each worker once. A task may run twice, and must come out the same.
    ``done`` counts the stage's tasks that an earlier attempt finished.
    """
    if not tasks:
        return
    results = _results([Task(stage, function, args) for args in tasks], shared, small_results)
    shown = current()._progress and not quiet
    with closing(results), Progress(stage, done + len(tasks), shown=shown, done=done) as bar:
        for result in results:
            bar.advance()
            yield result


class Stage(NamedTuple):
    """Tasks that store their own results. ``done`` counts those of an earlier attempt."""

    name: str
    function: Callable[..., None]
    tasks: Sequence[tuple[Any, ...]]
    done: int = 0


def overlap(stages: Sequence[Stage]) -> Generator[Stage, None, None]:
    """Run stages that don't depend on each other, and yield each one as it ends.

    A worker that finds no task left in one stage goes on to the next. The stages stay on the
    dashboard until the job ends; Dask then repeats the tasks of any worker that it loses.
    """
    stages = [stage for stage in stages if stage.tasks]
    if not stages:
        return
    tasks = [Task(stage.name, stage.function, args) for stage in stages for args in stage.tasks]
    with closing(_results(tasks, kept=current()._finished)) as results:
        for stage in stages:
            with progress(stage.name, stage.done + len(stage.tasks), done=stage.done) as bar:
                for _ in islice(results, len(stage.tasks)):
                    bar.advance()
            yield stage


def _results(
    tasks: Sequence[Task],
    shared: tuple[Any, ...] = (),
    ahead: bool = True,
    kept: list[Any] | None = None,
) -> Generator[Any, None, None]:
    cluster = current()
    client = cluster._client()
    if client is None:
        return (in_task.call(in_task.build(), task.function, *shared, *task.args) for task in tasks)
    from dxm._runtime.remote import run_on

    roster = _roster.get() or Roster()
    return run_on(client, roster, tasks, shared, ahead, cluster._worker_timeout, kept)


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

    A worker that fails to see them later on is excluded, and the job goes on with the others.
    A folder that the job makes later can be added to the list that this yields.
    """
    cluster = current()
    outer = _roster.get()
    if outer is None and (cluster._scheduler or cluster._connection is not None):
        check_workers(cluster, folders)
    roster = (outer or Roster()).within(folders)
    token = _roster.set(roster)
    used = list(folders)
    try:
        yield used
        if outer is None:
            roster.announce()
    finally:
        _roster.reset(token)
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
