"""Running tasks through a Dask client."""

import secrets
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakSet

import dask
import distributed
from dask.sizeof import sizeof
from dask.task_spec import Task as DaskTask
from dask.task_spec import TaskRef
from distributed.comm.core import CommClosedError

from dxm._errors import ON_A_WORKER, InputError, JobError, is_from_users_code, users_frames
from dxm._runtime import in_task
from dxm._runtime.in_task import Task
from dxm._runtime.on_worker import TOPIC, Payload, call_task, identity
from dxm._runtime.preflight import Roster, require_sight
from dxm._runtime.rows import Slice
from dxm._runtime.side_by_side import side_by_side
from dxm._runtime.trace import Note, Span
from dxm._runtime.watch import RESUME, Key, Watchdog
from dxm._store.store import Folder

ATTEMPTS = 8  # for a task that is withdrawn from paused workers
#: How the death of a worker shows to the client.
LOSSES = (distributed.KilledWorker, CancelledError)
BATCH_TASKS = 64
FAILURE_SECONDS = 0.5  # how soon a failure is noticed behind a task that is still running
SMALL_SHARED = 32 << 10  # up to here, a copy in every task costs less than fetching it

#: By the client and the token of each stage under way, what hears of its tasks' ends.
_listeners: dict[tuple[str, str], Note] = {}
_subscribed: WeakSet[Any] = WeakSet()  # clients


class _Job(NamedTuple):
    """What a worker is told of a task's job."""

    build: str
    token: str
    folders: tuple[Folder, ...]
    #: Whether its tasks may run beside each other, even on a worker with one thread.
    side_by_side: bool


def _run(
    task: Task,
    n_inputs: int,
    job: _Job,
    worker: Any,
    shared: tuple[Any, ...] | None,
    *awaited: Any,
) -> Any:
    """On a worker. ``awaited`` has the results of the task's inputs, and then its Dask chunks."""
    inputs, chunks = awaited[:n_inputs] or shared or (), iter(awaited[n_inputs:])
    args = [arg.holding(next(chunks)) if _awaits_dask(arg) else arg for arg in task.args]
    may_share = job.side_by_side and not n_inputs  # a sum waits for no storage
    try:
        with side_by_side(worker, (job.token, task.stage)) if may_share else nullcontext():
            require_sight(job.token, job.folders)
            return in_task.call(job.build, task.function, *inputs, *args)
    except Exception as error:
        error.__dict__["worker"] = worker.address
        raise


def _awaits_dask(arg: Any) -> bool:
    return isinstance(arg, Slice) and arg.source is None


def _hear(client_id: str, event: tuple[float, Any]) -> None:
    _, message = event
    if note := _listeners.get((client_id, message["token"])):
        note(Span(*message["span"]))


class _Submissions:
    """The tasks that the scheduler has been given, by their numbers."""

    def __init__(
        self, client: Any, roster: Roster, tasks: Sequence[Task], shared: tuple[Any, ...]
    ) -> None:
        self._client = client
        self._roster = roster
        self._tasks = tasks
        self._shared = Payload.to_send(shared) if shared else None
        self._shared_future: Any = None
        self._token = secrets.token_hex(6)
        self.attempts = [0] * len(tasks)
        self.pending: dict[Any, int] = {}
        self._latest: dict[int, Any] = {}
        #: The workers that each task was confined to, if some had been excluded by then.
        self.confined: dict[int, list[str] | None] = {}

    @contextmanager
    def heard_by(self, note: Note) -> Iterator[None]:
        """All clients share one topic, since a scheduler keeps each topic's events for good."""
        _listeners[self._client.id, self._token] = note
        try:
            if self._client not in _subscribed:
                self._client.subscribe_topic(TOPIC, partial(_hear, self._client.id))
                _subscribed.add(self._client)
            yield
        finally:
            del _listeners[self._client.id, self._token]

    def submit(self, numbers: Sequence[int]) -> None:
        """In batches, since a message costs the scheduler several times what a task does."""
        for start in range(0, len(numbers), BATCH_TASKS):
            batch = numbers[start : start + BATCH_TASKS]
            allowed = self._roster.allowed(self._client)
            # A few tasks carry a wide modality's moments. Dask's advice is of no use to users.
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
                graph = _Graph(self._client, self._roster, self._token, self._to_share(allowed))
                keys = [graph.add(self._tasks[n], n, self.attempts[n]) for n in batch]
                futures = graph.submit(keys, allowed)
            for number in batch:
                self.attempts[number] += 1
            self.confined.update(dict.fromkeys(batch, allowed))
            self.pending.update(zip(futures, batch, strict=True))
            self._latest.update(zip(batch, futures, strict=True))

    def repeat(self, numbers: Sequence[int]) -> None:
        if numbers:
            self._shared_future = None  # which may have failed with them
            self.submit(numbers)

    def _to_share(self, allowed: list[str] | None) -> Any:
        """A large value is a task's result, which Dask can make again. Scattered, it could die."""
        if self._shared is None or sizeof(self._shared) <= SMALL_SHARED:
            return self._shared
        if self._shared_future is None:
            key = f"share-0{secrets.token_hex(6)}"
            self._shared_future = self._client.submit(
                identity, self._shared, key=key, workers=allowed, allow_other_workers=bool(allowed)
            )
        return TaskRef(self._shared_future.key)

    def waiting(self) -> dict[Any, list[str] | None]:
        """Each pending future, and the workers that it is confined to, if any."""
        return {future: self.confined[number] for future, number in self.pending.copy().items()}

    def next_ended(self, wanted: int) -> list[Any]:
        """The future of the task ``wanted`` once it succeeds, or else all that have failed.

        ``as_completed`` would add a coroutine and a switch of threads to every task.
        """
        future = self._latest[wanted]
        while True:
            if future.status != "finished":
                with suppress(TimeoutError, CancelledError):
                    future.exception(timeout=FAILURE_SECONDS)  # waits, and fetches nothing
            ended = [future]
            if future.status != "finished":
                ended = [one for one in self.pending if one.status in ("error", "cancelled")]
            if ended:
                return ended

    def drop(self, number: int) -> Any:
        """The future of a task that is no longer awaited."""
        future = self._latest.pop(number)
        del self.pending[future]
        return future

    def results_from(self, future: Any, most: int) -> dict[int, Any]:
        """The result of this future, and those of the next that have one, in one round trip.

        Most tasks write their results to a store. Their None isn't fetched at all.
        """
        number = self.pending[future]
        if future.status == "finished" and future.type is type(None):
            return {number: None}
        futures = {number: future}
        for later in range(number + 1, number + most if future.status == "finished" else 0):
            if later not in self._latest or self._latest[later].status != "finished":
                break
            futures[later] = self._latest[later]
        payloads = self._client.gather(futures)
        return {number: payload and payload.contents for number, payload in payloads.items()}

    def failed_by_worker(self, number: int, error: Exception) -> bool:
        """Whether a task's worker is to blame for its error, so that another should try it."""
        if "worker" in vars(error):
            return self._roster.excuses(error)
        if isinstance(error, distributed.KilledWorker) or self._client.status != "running":
            return False
        # The task didn't even start, as on a worker with another dxm.
        if not self._may_have_met_excluded(number):
            self._roster.exclude_unfit(self._client)
        return self._may_have_met_excluded(number)

    def _may_have_met_excluded(self, number: int) -> bool:
        excluded = self._roster.excluded
        return any(worker in excluded for worker in self.confined[number] or excluded)


class _Graph:
    """Tasks in Dask's terms. Each is bytes, which the scheduler only passes on."""

    def __init__(self, client: Any, roster: Roster, token: str, shared: Any) -> None:
        self._client = client
        waits = not all(folder.files.is_local for folder in roster.folders)
        self._job = _Job(
            in_task.build(), roster.token, roster.folders, waits and roster.thread_safe
        )
        self._token = token
        self._shared = shared
        self._nodes: dict[Any, Any] = {}
        self._chunks: list[Any] = []  # futures, held until their tasks have been submitted

    def add(self, task: Task, number: int, attempt: int) -> Any:
        """The key of a task, which brings its inputs with it. Dask runs equal keys once."""
        return self._add(task, f"{self._token}-{number}-{attempt}", count(-number, -1))

    def _add(self, task: Task, tree: str, priorities: Iterator[int]) -> Any:
        """A task ranks with its last input, and so ahead of later ones: a tree goes depth first."""
        inputs = [self._add(one, tree, priorities) for one in task.inputs]
        priority = Key(*inputs[-1]).priority if inputs else next(priorities)
        key = tuple(Key(self._name(task), priority, task.level, tree))
        awaited = list(inputs)
        args = list(task.args)
        for i, arg in enumerate(args):
            if isinstance(arg, Slice) and dask.is_dask_collection(arg.source):
                chunk = self._client.compute(dask.delayed(Payload)(arg.source), priority=priority)
                self._chunks.append(chunk)
                awaited.append(chunk.key)
                args[i] = arg.holding(None)
        alone = task._replace(args=tuple(args), inputs=())
        packed = Payload.to_send(partial(_run, alone, len(inputs), self._job))
        origin = (self._token, task.stage, task.level)
        given = [None if inputs else self._shared, *map(TaskRef, awaited)]
        # Dask queues a producer for the next free worker. Other tasks would all go to the one
        # that has what they share, or be computed far ahead of their sum.
        self._nodes[key] = DaskTask(
            key, call_task, origin, packed, *given, _data_producer=not awaited
        )
        return key

    def _name(self, task: Task) -> str:
        """The dashboard cuts a name where the words end."""
        name = f"sum-{task.stage}" if task.inputs else task.stage
        shown = name if name.replace("-", "").isalpha() else name.replace("-", "_")
        return f"{shown}-0{self._token}"

    def submit(self, keys: list[Any], allowed: list[str] | None) -> list[Any]:
        """Only these get futures, so Dask frees each input once it is used."""
        options = {"priority": Key.priority_of, "workers": allowed, "sync": False}
        return list(self._client.get(self._nodes, keys, **options))


def run_on(
    client: Any,
    roster: Roster,
    tasks: Sequence[Task],
    shared: tuple[Any, ...],
    ahead: bool,
    worker_timeout: float,
    kept: list[Any] | None,
    note: Note,
) -> Generator[Any, None, None]:
    """Yield the tasks' results in order. Unless ``ahead``, few results wait at any time.

    Finished futures go to ``kept``, if given: the dashboard counts only those that are held.
    """
    submissions = _Submissions(client, roster, tasks, shared)
    pending = submissions.pending
    results: dict[int, Any] = {}
    watchdog = Watchdog(client, worker_timeout, roster.losses, submissions.waiting, roster.excluded)

    def may_repeat(future: Any, error: Exception) -> bool:
        if not isinstance(error, CancelledError):
            return submissions.failed_by_worker(pending[future], error)
        if watchdog.failure or client.status != "running":
            return False
        return future.key in watchdog.withdrawn and submissions.attempts[pending[future]] < ATTEMPTS

    number = 0
    try:
        with watchdog, submissions.heard_by(note):
            n_threads = 0 if ahead else sum(client.nthreads().values())
            submitted = 0
            for wanted in range(len(tasks)):
                # Workers may have joined, as on an adaptive cluster.
                window = len(tasks) if ahead else 2 * max(n_threads, watchdog.n_threads) + 2
                due = range(submitted, min(len(tasks), wanted + window))
                submissions.submit(due)
                submitted += len(due)
                while wanted not in results:
                    repeated = []
                    for future in submissions.next_ended(wanted):
                        number = pending[future]
                        try:
                            results |= submissions.results_from(future, BATCH_TASKS if ahead else 1)
                        except Exception as error:
                            if not may_repeat(future, error):
                                raise
                            repeated.append(number)
                            submissions.drop(number).release()
                    submissions.repeat(sorted(repeated))
                future = submissions.drop(wanted)
                if kept is None:
                    future.release()
                else:
                    kept.append(future)
                yield results.pop(wanted)
    except (InputError, JobError):
        raise
    except Exception as error:
        if is_from_users_code(error):
            error.add_note(ON_A_WORKER + "".join(users_frames(error).format()).rstrip())
            raise
        stage = tasks[number].stage
        failure = watchdog.failure or _explain(error, client, stage)
        is_loss = watchdog.failure or isinstance(error, LOSSES)
        if is_loss and (deaths := roster.losses.memory_deaths(client)):
            failure = JobError(f"{deaths[-1].described(f' during {stage}')} {RESUME}")
        raise failure from error
    finally:
        with suppress(Exception):  # the scheduler may be gone
            for future in list(pending):
                future.release()


def _explain(error: Exception, client: Any, stage: str) -> Exception:
    if isinstance(error, CommClosedError) or client.status != "running":
        return JobError(f"The connection to the scheduler was lost during {stage}. {RESUME}")
    if isinstance(error, LOSSES):
        return JobError(
            f"A task of {stage} was running on several workers when they died or paused, most "
            f"likely for want of memory. Give them more. {RESUME}"
        )
    return JobError(f"A task of {stage} failed with {type(error).__name__}: {error}")
