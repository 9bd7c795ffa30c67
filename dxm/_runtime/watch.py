"""Noticing that a job's workers are gone, paused or frozen, where Dask would wait on, and why."""

import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil
from dask.utils import format_bytes

from dxm._errors import JobError

RESUME = "Finished blocks are kept: the same command, without --overwrite, resumes."
LOST = f"The connection to the scheduler was lost. {RESUME}"
LOOK_SECONDS = 1.0
PAUSE_SECONDS = 5.0  # a short pause, as for collecting garbage, is waited out
SHORTEST_SILENCE = 3.0  # six heartbeats, in a small cluster
LOOPBACK = "127.0.0.1"
KERNEL_COUNTERS = Path("/proc/vmstat")  # in a container too, they are the whole machine's
NEARLY_FULL = 0.8
ASK_SECONDS = 3.0  # for a question to the workers that the job can do without
MORE_MEMORY = "Raise --memory-limit, or use fewer or larger workers."

Workers = dict[str, dict[str, Any]]  # what the scheduler says of each address


def workers_of(client: Any) -> Workers:
    return dict(client.scheduler_info(n_workers=-1).get("workers", {}))


def kernel_kills() -> int:
    """How many processes Linux has killed for memory on this machine. Elsewhere it is 0."""
    with suppress(OSError):
        counters = dict(map(str.split, KERNEL_COUNTERS.read_text().splitlines()))
        return int(counters.get("oom_kill", 0))
    return 0


def host_of(address: str) -> str:
    return address.partition("://")[2].rpartition(":")[0]


def restart_if_stopped(dask_worker: Any) -> None:
    """On a nanny, which Dask passes under that name. It replaces a worker that dies.

    The error is an ``OSError``, like that of a nanny which can't be reached.
    """
    process = psutil.Process(dask_worker.pid)
    if process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
        process.kill()
        raise ProcessLookupError("The worker was stopped.")


class MemoryDeath(NamedTuple):
    #: A clause that names the worker.
    claim: str
    evidence: str

    def described(self, during: str = "") -> str:
        return f"{self.claim}{during}, {self.evidence}. {MORE_MEMORY}"


@dataclass
class Losses:
    """What a job has seen of its workers."""

    started: float = field(default_factory=time.time)
    #: The last that the scheduler said of each.
    seen: Workers = field(default_factory=dict)
    #: By host, ``kernel_kills`` at the start.
    earlier_kills: dict[str, int] = field(default_factory=lambda: {LOOPBACK: kernel_kills()})
    #: For how many seconds each worker that was dismissed had been silent.
    silent: dict[str, float] = field(default_factory=dict)

    def notes(self, client: Any) -> list[str]:
        """For a job that has survived them."""
        return [
            *(
                f"Worker {worker} didn't answer for {seconds:.0f} s. The job went on without it."
                for worker, seconds in self.silent.items()
            ),
            *(f"{death.described()} The job went on." for death in self.memory_deaths(client)),
        ]

    def memory_deaths(self, client: Any) -> list[MemoryDeath]:
        """Those that a nanny has reported come last, since they are certain."""
        deaths: dict[str, MemoryDeath] = {}
        if client is None or client.status != "running":
            return []
        with suppress(OSError):
            deaths |= self._likely_deaths(client)
            for moment, event in client.get_events("worker-restart-memory"):
                if moment >= self.started:
                    deaths.pop(event["worker"], None)
                    claim = f"Worker {event['worker']} ran out of memory"
                    evidence = f"and was killed at {format_bytes(event['rss'])}"
                    deaths[event["worker"]] = MemoryDeath(claim, evidence)
        return list(deaths.values())

    def _likely_deaths(self, client: Any) -> dict[str, MemoryDeath]:
        """The kernel, which also enforces a pod's limit, kills without a word to Dask."""
        gone = set(self.seen) - set(self.silent) - set(workers_of(client)) if self.seen else set()
        died = [worker for worker in sorted(gone) if _has_died(client, worker)]
        killing = self._hosts_with_kills(client) if died else set()
        deaths = {}
        for worker in died:
            claim = f"Worker {worker} most likely ran out of memory"
            used, limit = self.seen[worker]["metrics"]["memory"], self.seen[worker]["memory_limit"]
            if host_of(worker) in killing:
                deaths[worker] = MemoryDeath(claim, "since its host's kernel has killed for that")
            elif limit and used >= NEARLY_FULL * limit:
                last = f"{format_bytes(used)} of its {format_bytes(limit)}"
                deaths[worker] = MemoryDeath(claim, f"since it was last seen using {last}")
        return deaths

    def _hosts_with_kills(self, client: Any) -> set[str]:
        kills = {}
        with suppress(OSError):
            kills = client.run(kernel_kills, on_error="ignore", callback_timeout=ASK_SECONDS)
        counts = {host_of(worker): count for worker, count in kills.items()}
        if host_of(client.scheduler.address) == LOOPBACK:  # its last worker may be gone
            counts.setdefault(LOOPBACK, kernel_kills())
        return {host for host, n in counts.items() if n > self.earlier_kills.get(host, n)}


def _has_died(client: Any, worker: str) -> bool:
    """Whether it has left without retiring or closing."""
    events = [event for _, event in client.get_events(worker) if isinstance(event, dict)]
    if any(event.get("action") == "closing-worker" for event in events):
        return False
    return any(event.get("expected") is False for event in events)


class Key(NamedTuple):
    """The parts of a task's key in Dask. The tasks of one sum's tree share their ``tree``."""

    name: str
    priority: int
    level: int
    tree: str

    @staticmethod
    def tree_of(key: Any) -> Any:
        return key[-1] if isinstance(key, tuple) else key

    @staticmethod
    def priority_of(key: Any) -> int:
        return Key(*key).priority if isinstance(key, tuple) else 0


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
        yield _await_workers(client, demand, timeout, say)
    finally:
        demand.release()


def _await_workers(client: Any, demand: Any, timeout: float, say: Callable[[str], None]) -> Workers:
    deadline = time.monotonic() + timeout
    said = False
    while True:
        workers = workers_of(client)
        if any(map(_is_running, workers.values())):
            return workers
        # A client finds its way back to a scheduler that has restarted, but its tasks are gone.
        if client.status == "closed" or demand.cancelled():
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
    """Within it, no call waits long for a frozen worker, since that is dismissed.

    It cancels a stage's futures: all once no worker has worked for too long, or those that wait
    for a worker that is paused or gone. ``futures`` gives each with the workers that it is
    confined to. ``excluded`` workers, each with the reason, don't count.
    """

    def __init__(
        self,
        client: Any,
        timeout: float,
        losses: Losses | None = None,
        futures: Callable[[], dict[Any, list[str] | None]] = dict,
        excluded: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(daemon=True)
        self._client = client
        self._timeout = timeout
        self._losses = losses or Losses()
        self._silences = _Silences(client, timeout, self._losses)
        self._futures = futures
        self._excluded = {} if excluded is None else excluded
        self._any_worked = time.monotonic()
        self._each_worked: dict[str, float] = {}
        self._finished = threading.Event()
        #: Why it gave up, if it did.
        self.failure: JobError | None = None
        #: The keys of the tasks that it took from paused or departed workers, to submit again.
        self.withdrawn: set[Any] = set()
        #: Of the workers at the last look.
        self.n_threads = 0

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.set()

    def run(self) -> None:
        while not self._finished.wait(LOOK_SECONDS):
            with suppress(Exception):  # a lost scheduler cancels the futures by itself
                workers = workers_of(self._client)
                self._losses.seen.update(workers)
                usable = {a: one for a, one in workers.items() if a not in self._excluded}
                self._look(usable)
                self._silences.look(workers, usable)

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
        trees = {Key.tree_of(key) for of_worker in held for key in of_worker}
        active = set(workers) - set(stalled)
        stuck = [
            future
            for future, confined in self._futures().items()
            if Key.tree_of(future.key) in trees or (confined and active.isdisjoint(confined))
        ]
        if stuck:
            self.withdrawn.update(future.key for future in stuck)
            self._client.cancel(stuck)


class _Silences:
    """Dismisses workers whose heartbeats have stopped. Dask then repeats their tasks and results.

    A kernel that holds the GIL stops them too. A nanny can tell the two apart. Without one, the
    last worker stays, and a task that has silenced one worker gets longer on the next.
    """

    def __init__(self, client: Any, timeout: float, losses: Losses) -> None:
        self._client = client
        self._timeout = timeout
        self._losses = losses
        self._looked = time.monotonic()
        self._heartbeats: dict[str, float] = {}
        self._seconds: dict[str, float] = {}
        self._silenced_by: Counter[Any] = Counter()

    def look(self, workers: Workers, usable: Workers) -> None:
        # While this process was suspended, the workers on its machine may have been too.
        elapsed = min(time.monotonic() - self._looked, 2 * LOOK_SECONDS)
        self._looked = time.monotonic()
        for address, worker in workers.items():
            is_silent = self._heartbeats.get(address) == worker["last_seen"]
            self._seconds[address] = self._seconds[address] + elapsed if is_silent else 0.0
            self._heartbeats[address] = worker["last_seen"]

        # The rest of the timeout is for asking the nanny. In a large cluster, hearts beat slower.
        limit = max(0.7 * self._timeout, SHORTEST_SILENCE * (1 + len(workers) // 50))
        silent = [address for address in workers if self._seconds[address] >= limit]
        if not silent:
            return
        with ThreadPoolExecutor(len(silent)) as pool:
            verdicts = list(pool.map(self._is_frozen, silent, map(workers.get, silent)))
        others_answer = any(self._seconds[address] < limit / 2 for address in usable)
        for address, is_frozen in zip(silent, verdicts, strict=True):
            if is_frozen is None:
                is_frozen = others_answer and self._has_had_its_time(address, limit)
            if is_frozen:
                self._dismiss(address)

    def _is_frozen(self, address: str, worker: Any) -> bool | None:
        """None if there is no nanny to ask. One that doesn't answer is frozen or cut off too."""
        if not worker["nanny"]:
            return None
        seconds = max(self._timeout / 6, ASK_SECONDS)
        try:
            self._client.run(
                restart_if_stopped, workers=[address], nanny=True, callback_timeout=seconds
            )
        except OSError:
            return True
        except Exception:  # it can't run this dxm
            return None
        return False

    def _has_had_its_time(self, address: str, limit: float) -> bool:
        keys = self._client.processing([address])[address]
        before = max((self._silenced_by[key] for key in keys), default=0)
        if self._seconds[address] < limit * 4**before:
            return False
        self._silenced_by.update(keys)
        return True

    def _dismiss(self, address: str) -> None:
        """As a nanny does for a dead worker. Retiring it would wait for it to hand over results.

        If it wakes, it finds that the scheduler doesn't know it, and closes.
        """
        self._losses.silent[address] = self._seconds[address]
        unregister = self._client.scheduler.unregister
        self._client.sync(unregister, address=address, expected=True, stimulus_id="dxm-silence")
