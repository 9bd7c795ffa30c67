"""Workers that a job has lost, and why, as far as can be told."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from dask.utils import format_bytes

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
