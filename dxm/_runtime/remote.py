"""Running a stage's tasks through a Dask client."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import dask
import distributed
from distributed.comm.core import CommClosedError

from dxm._errors import ON_A_WORKER, InputError, JobError, is_from_users_code, users_frames
from dxm._runtime import in_task
from dxm._runtime.rows import Slice
from dxm._runtime.watch import RESUME, Watchdog, staffed, unstaffed

ATTEMPTS = 3


class Sealed:
    """A task's arguments, kept from Dask, which would search them for keys and rebuild them."""

    def __init__(self, *contents: Any) -> None:
        self.contents = contents


def _unseal(sealed: Sealed, shared: Sealed | None, *chunks: Any) -> Any:
    build, function, args = sealed.contents
    computed = iter(chunks)
    args = [arg.holding(next(computed)) if _awaits_dask(arg) else arg for arg in args]
    return in_task.call(build, function, *(shared.contents if shared else ()), *args)


def _awaits_dask(arg: Any) -> bool:
    return isinstance(arg, Slice) and arg.source is None


def run_on(
    client: Any,
    stage: str,
    function: Callable[..., Any],
    tasks: Sequence[tuple[Any, ...]],
    shared: tuple[Any, ...],
    ahead: bool,
    worker_timeout: float,
    advance: Callable[[], None],
    kept: list[Any] | None,
) -> Iterator[Any]:
    """Yield the tasks' results in order. Unless ``ahead``, few results wait at any time.

    Finished futures go to ``kept``, if given: the dashboard counts only those that are held.
    """
    # Dask runs equal keys once, and its dashboard cuts a name at the first part that isn't a word.
    shown = stage if stage.replace("-", "").isalpha() else stage.replace("-", "_")
    name = f"{shown}-0{secrets.token_hex(6)}"
    futures: dict[Any, int] = {}
    results: dict[int, Any] = {}
    finished = distributed.as_completed(loop=client.loop)
    watchdog = Watchdog(client, lambda: list(futures), worker_timeout)
    attempts = [0] * len(tasks)
    scattered = None

    def submit(number: int) -> None:
        nonlocal scattered
        if shared and (scattered is None or scattered.status != "finished"):
            with staffed(client, worker_timeout, say=lambda message: None):
                scattered = client.scatter(Sealed(*shared), hash=False, timeout=worker_timeout)
        args, chunks = list(tasks[number]), []
        for i, arg in enumerate(args):
            if isinstance(arg, Slice) and dask.is_dask_collection(arg.source):
                chunks.append(client.compute(arg.source))
                args[i] = arg.holding(None)
        attempts[number] += 1
        sealed, key = Sealed(in_task.build(), function, args), (name, number, attempts[number])
        # A few tasks carry a wide modality's moments, once. Dask's advice is of no use to users.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
            future = client.submit(_unseal, sealed, scattered, *chunks, key=key, priority=-number)
        futures[future] = number
        finished.add(future)

    def may_repeat(future: Any) -> bool:
        if watchdog.failure or client.status != "running":
            return False
        # Scattered data dies with its worker, and takes the tasks that need it.
        lost_its_data = bool(shared) and attempts[futures[future]] < ATTEMPTS
        return lost_its_data or future.key in watchdog.withdrawn

    watchdog.start()
    try:
        n_threads = 0 if ahead else sum(client.nthreads().values())
        submitted = 0
        for wanted in range(len(tasks)):
            # Workers may have joined, as on an adaptive cluster.
            window = len(tasks) if ahead else 2 * max(n_threads, watchdog.n_threads) + 2
            while submitted < min(len(tasks), wanted + window):
                submit(submitted)
                submitted += 1
            while wanted not in results:
                future = next(finished)
                number = futures[future]
                try:
                    results[number] = future.result()
                    advance()
                except CancelledError:
                    if not may_repeat(future):
                        raise
                    submit(number)
                del futures[future]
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
        raise watchdog.failure or _explain(error, client, stage, worker_timeout) from error
    finally:
        watchdog.finished.set()
        with suppress(Exception):  # the scheduler may be gone
            for future in list(futures):
                future.release()


def _explain(error: Exception, client: Any, stage: str, timeout: float) -> Exception:
    if isinstance(error, TimeoutError):
        return unstaffed({}, timeout)
    if isinstance(error, distributed.KilledWorker):
        return JobError(
            f"A task of {stage} was running on several workers when they died, most likely for "
            f"want of memory. Give them more. {RESUME}"
        )
    if isinstance(error, CancelledError | CommClosedError) or client.status != "running":
        return JobError(f"The connection to the scheduler was lost during {stage}. {RESUME}")
    return JobError(f"A task of {stage} failed with {type(error).__name__}: {error}")
