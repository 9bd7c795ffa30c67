"""Mapping a function over tasks, and summing their results."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from dxm._runtime import in_task
from dxm._runtime.cluster import current
from dxm._runtime.in_task import Task
from dxm._runtime.on_worker import ask_workers
from dxm._runtime.preflight import Roster, check_workers
from dxm._runtime.progress import Progress
from dxm._runtime.trace import Note, Span, current_trace, new_call, timed
from dxm._runtime.watch import ASK_SECONDS
from dxm._store.store import Folder
from dxm._store.trees import forget

T = TypeVar("T")
SMALL_PARTS = 8  # that one task combines; as a power of two, it leaves the sum's tree as it is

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


def add(left: Any, right: Any) -> Any:
    """The sum of arrays or numbers, the concatenation of lists, or a dictionary of those."""
    if isinstance(left, dict):
        return {key: add(value, right[key]) for key, value in left.items()}
    return left + right


def reduce_tasks(
    stage: str,
    function: Callable[..., Any],
    tasks: Sequence[tuple[Any, ...]],
    *,
    shared: tuple[Any, ...] = (),
    combine: Callable[[Any, Any], Any] = add,
    finish: Callable[[Any], Any] | None = None,
    small_results: bool = False,
    quiet: bool = False,
) -> Any:
    """``finish(total)``, or the total, of ``function(*shared, *task)``. None without tasks.

    The workers ``combine`` neighbours, then neighbouring pairs and so on, so the total depends on
    the tasks alone. It keeps their order, and must change neither argument, since it may run twice.
    Only what ``finish`` returns reaches the client. About log2(len(tasks)) parts are alive at a
    time, and two more for each worker. ``small_results`` spends memory on having fewer tasks.
    """
    if not tasks:
        return None
    most = SMALL_PARTS if small_results else 2
    nodes = [Task(stage, function, args) for args in tasks]
    while len(nodes) > most:
        groups = [tuple(nodes[i : i + most]) for i in range(0, len(nodes), most)]
        nodes = [
            Task(stage, partial(_total, combine, None), (), group) if group[1:] else group[0]
            for group in groups
        ]
    root = Task(stage, partial(_total, combine, finish), (), tuple(nodes))
    with Progress(stage, len(tasks), shown=current()._progress and not quiet) as bar:
        [result] = _results([root], shared, advance=bar.advance)
    return result


def _total(
    combine: Callable[[Any, Any], Any], finish: Callable[[Any], Any] | None, *parts: Any
) -> Any:
    while len(parts) > 1:
        unpaired = parts[-1:] if len(parts) % 2 else ()
        parts = (*map(combine, parts[::2], parts[1::2]), *unpaired)
    return finish(parts[0]) if finish else parts[0]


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
    advance: Callable[[], None] | None = None,
) -> Generator[Any, None, None]:
    """``advance`` is called as each task without inputs ends."""
    in_trace = new_call()

    def note(span: Span) -> None:
        in_trace(span)
        if advance and not span.level:
            advance()

    cluster = current()
    client = cluster._client()
    if client is None:
        return (_run_here(task, shared, note) for task in tasks)
    from dxm._runtime.remote import run_on

    roster = _roster.get() or Roster()
    return run_on(client, roster, tasks, shared, ahead, cluster._worker_timeout, kept, note)


def _run_here(task: Task, shared: tuple[Any, ...], note: Note) -> Any:
    inputs = [_run_here(one, shared, note) for one in task.inputs] or shared
    with timed(task.stage, task.level, "this process", note):
        return in_task.call(in_task.build(), task.function, *inputs, *task.args)


def run_task(stage: str, function: Callable[..., T], *args: Any) -> T:
    [result] = map_tasks(stage, function, [args], quiet=True)
    return result


def run_together(stage: str, tasks: Sequence[Task], *, shared: tuple[Any, ...] = ()) -> list[Any]:
    """The results of unlike tasks that don't depend on each other. They start in their order."""
    if not tasks:
        return []
    with progress(stage, len(tasks)) as bar:
        return list(_results(tasks, shared, advance=bar.advance))


def count_workers() -> int:
    """Those that run this caller's tasks just now. Within a task, that is the one worker."""
    client = current()._client()
    if client is not None:
        with suppress(OSError):  # the next task reports a lost scheduler
            return max(len(client.nthreads()), 1)
    return 1


def warm_up(stage: str, function: Callable[..., T], *args: Any, most: int) -> T:
    """Run one task on up to ``most`` workers, so that they fill their caches at the same time."""
    if (trace := current_trace()) and most > 1:
        trace.warm_ups.append(stage)
    copies = min(count_workers(), max(most, 1))
    result, *_ = map_tasks(stage, function, [args] * copies, quiet=True)
    return result


def require_memory(needed: int) -> None:
    current()._require_memory(needed)


@contextmanager
def using_stores(*folders: Folder, thread_safe: bool = False) -> Iterator[list[Folder]]:
    """Check that the workers of a running cluster see ``folders``; free their caches afterwards.

    A worker that fails to see them later on is excluded, and the job goes on with the others.
    A folder that the job makes later can be added to the list that this yields.
    """
    cluster = current()
    outer = _roster.get()
    roster = (outer or Roster(thread_safe=thread_safe)).within(folders)
    if outer is None and (cluster._scheduler or cluster._connection is not None):
        check_workers(cluster, roster)
    token = _roster.set(roster)
    used = list(folders)
    try:
        yield used
        if outer is None:
            roster.announce(cluster._connection)
    finally:
        _roster.reset(token)
        cluster._finished.clear()
        release(*used)


def release(*folders: Folder) -> None:
    """Free what this process and the workers have cached from these folders."""
    paths = [folder.path for folder in folders]
    _forget_all(paths)
    client = current()._connection
    if paths and client is not None and client.status == "running":
        with suppress(Exception):  # only memory is at stake
            ask_workers(client, _forget_all, paths, callback_timeout=ASK_SECONDS)


def _forget_all(paths: list[str]) -> None:
    for path in paths:
        forget(path)
