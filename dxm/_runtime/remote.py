"""Running tasks through a Dask client."""

import secrets
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import dask
import distributed
from dask.sizeof import sizeof
from distributed.comm.core import CommClosedError
from distributed.protocol import pickle

from dxm._errors import ON_A_WORKER, InputError, JobError, is_from_users_code, users_frames
from dxm._runtime import in_task
from dxm._runtime.in_task import Task
from dxm._runtime.preflight import Roster, require_sight
from dxm._runtime.rows import Slice
from dxm._runtime.watch import (
    RESUME,
    Watchdog,
    memory_deaths,
    no_workers_error,
    waiting_for_workers,
)


class Payload:
    """A value that Dask neither searches for keys nor takes apart.

    Dask would leave its arrays inside the message, at any address. NumPy multiplies an unaligned
    array by another route, so a result's last bit would depend on where its task ran.
    """

    def __init__(self, contents: Any) -> None:
        self.contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (pickle.dumps(self.contents),)

    def __sizeof__(self) -> int:
        return int(sizeof(self.contents))


def _unpacked(packed: bytes) -> Payload:
    return Payload(pickle.loads(packed))


ATTEMPTS = 3
#: How the death of a worker shows to the client.
LOSSES = (distributed.KilledWorker, CancelledError, TimeoutError)
BATCH_TASKS = 64
FAILURE_SECONDS = 0.5  # how soon a failure is noticed behind a task that is still running


def _call(pickled: Payload, chunks: list[Payload], shared: Payload | None) -> Payload | None:
    build, job, function, args = pickle.loads(pickled.contents)
    computed = (chunk.contents for chunk in chunks)
    args = [arg.holding(next(computed)) if _awaits_dask(arg) else arg for arg in args]
    try:
        require_sight(*job)
        result = in_task.call(build, function, *(shared.contents if shared else ()), *args)
    except Exception as error:
        error.__dict__["worker"] = distributed.get_worker().address
        raise
    return None if result is None else Payload(result)


def _awaits_dask(arg: Any) -> bool:
    return isinstance(arg, Slice) and arg.source is None


class _Submissions:
    """The tasks that the scheduler has been given, by their numbers."""

    def __init__(
        self,
        client: Any,
        roster: Roster,
        tasks: Sequence[Task],
        shared: tuple[Any, ...],
        worker_timeout: float,
    ) -> None:
        self._client = client
        self._roster = roster
        self._tasks = tasks
        self._shared = shared
        self._scattered: Any = None
        self._worker_timeout = worker_timeout
        self._token = secrets.token_hex(6)
        self.attempts = [0] * len(tasks)
        self.pending: dict[Any, int] = {}
        self._latest: dict[int, Any] = {}
        #: The workers that each task was confined to, if some had been excluded by then.
        self.confined: dict[int, list[str] | None] = {}

    def submit(self, numbers: Sequence[int]) -> None:
        """In batches, since a message costs the scheduler several times what a task does."""
        for start in range(0, len(numbers), BATCH_TASKS):
            batch = numbers[start : start + BATCH_TASKS]
            pickled, chunks = zip(*map(self._packed, batch), strict=True)
            keys = [self._next_key(number) for number in batch]
            allowed = self._roster.allowed(self._client)
            shared = self._on_a_worker(allowed)
            # A few tasks carry a wide modality's moments. Dask's advice is of no use to users.
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
                futures = self._client.map(
                    _call,
                    pickled,
                    chunks,
                    [shared] * len(batch),
                    key=keys,
                    priority=-batch[0],
                    workers=allowed,
                )
            self.confined.update(dict.fromkeys(batch, allowed))
            self.pending.update(zip(futures, batch, strict=True))
            self._latest.update(zip(batch, futures, strict=True))

    def waiting(self) -> dict[Any, list[str] | None]:
        """Each pending future, and the workers that it is confined to, if any."""
        return {future: self.confined[number] for future, number in self.pending.copy().items()}

    def next_ended(self, wanted: int) -> list[Any]:
        """The future of the task ``wanted`` once it succeeds, or else all that have failed.

        ``as_completed`` would add a coroutine and a switch of threads to every task.
        """
        future = self._latest[wanted]
        while True:
            with suppress(TimeoutError, CancelledError):
                future.exception(timeout=FAILURE_SECONDS)  # waits, and fetches nothing
            ended = [future]
            if future.status != "finished":
                ended = [one for one in self.pending if one.status in ("error", "cancelled")]
            if ended:
                return [self._latest.pop(self.pending[one]) for one in ended]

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

    def _packed(self, number: int) -> tuple[Payload, list[Any]]:
        """The task as bytes, which the scheduler only passes on, and the Dask chunks it awaits."""
        task = self._tasks[number]
        args, chunks = list(task.args), []
        for i, arg in enumerate(args):
            if isinstance(arg, Slice) and dask.is_dask_collection(arg.source):
                chunks.append(self._client.compute(dask.delayed(Payload)(arg.source)))
                args[i] = arg.holding(None)
        job = (self._roster.token, self._roster.folders)
        return Payload(pickle.dumps((in_task.build(), job, task.function, args))), chunks

    def _next_key(self, number: int) -> tuple[str, int, int]:
        """Dask runs equal keys once, and its dashboard cuts a name where the words end."""
        stage = self._tasks[number].stage
        shown = stage if stage.replace("-", "").isalpha() else stage.replace("-", "_")
        self.attempts[number] += 1
        return f"{shown}-0{self._token}", number, self.attempts[number]

    def _on_a_worker(self, allowed: list[str] | None) -> Any:
        """The future of what all tasks share."""
        if self._shared and (self._scattered is None or self._scattered.status != "finished"):
            with waiting_for_workers(self._client, self._worker_timeout, say=lambda message: None):
                self._scattered = self._client.scatter(
                    Payload(self._shared), workers=allowed, hash=False, timeout=self._worker_timeout
                )
        return self._scattered


def run_on(
    client: Any,
    roster: Roster,
    tasks: Sequence[Task],
    shared: tuple[Any, ...],
    ahead: bool,
    worker_timeout: float,
    kept: list[Any] | None,
) -> Generator[Any, None, None]:
    """Yield the tasks' results in order. Unless ``ahead``, few results wait at any time.

    Finished futures go to ``kept``, if given: the dashboard counts only those that are held.
    """
    submissions = _Submissions(client, roster, tasks, shared, worker_timeout)
    pending = submissions.pending
    results: dict[int, Any] = {}
    watchdog = Watchdog(client, submissions.waiting, worker_timeout, roster.excluded)

    def may_repeat(future: Any, error: Exception) -> bool:
        if not isinstance(error, CancelledError):
            return submissions.failed_by_worker(pending[future], error)
        if watchdog.failure or client.status != "running":
            return False
        # Scattered data dies with its worker, and takes the tasks that need it.
        lost_its_data = bool(shared) and submissions.attempts[pending[future]] < ATTEMPTS
        return lost_its_data or future.key in watchdog.withdrawn

    watchdog.start()
    number = 0
    try:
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
                        results[number] = _result(future)
                    except Exception as error:
                        if not may_repeat(future, error):
                            raise
                        repeated.append(number)
                    del pending[future]
                    if kept is None or number not in results:
                        future.release()
                    else:
                        kept.append(future)
                submissions.submit(sorted(repeated))
            yield results.pop(wanted)
    except (InputError, JobError):
        raise
    except Exception as error:
        if is_from_users_code(error):
            error.add_note(ON_A_WORKER + "".join(users_frames(error).format()).rstrip())
            raise
        stage = tasks[number].stage
        failure = watchdog.failure or _explain(error, client, stage, worker_timeout)
        if watchdog.failure or isinstance(error, LOSSES):
            failure = memory_deaths(client, roster.started, stage) or failure
        raise failure from error
    finally:
        watchdog.finished.set()
        with suppress(Exception):  # the scheduler may be gone
            for future in list(pending):
                future.release()


def _result(future: Any) -> Any:
    """Most tasks write their results to a store. Fetching their None would cost a round trip."""
    if future.status == "finished" and future.type is type(None):
        return None
    payload = future.result()
    return None if payload is None else payload.contents


def _explain(error: Exception, client: Any, stage: str, timeout: float) -> Exception:
    if isinstance(error, TimeoutError):
        return no_workers_error({}, timeout)
    lost_its_data = isinstance(error, CancelledError) and client.status == "running"
    if isinstance(error, distributed.KilledWorker) or lost_its_data:
        return JobError(
            f"A task of {stage} was running on several workers when they died, most likely for "
            f"want of memory. Give them more. {RESUME}"
        )
    if isinstance(error, CommClosedError) or client.status != "running":
        return JobError(f"The connection to the scheduler was lost during {stage}. {RESUME}")
    return JobError(f"A task of {stage} failed with {type(error).__name__}: {error}")
