"""When and where a job's tasks ran, and what that says about other numbers of workers.

A *wave* is the tasks that were under way together. The projection schedules each wave's tasks
afresh, with their traced times, and adds the time in which no task ran, which is the client's.
"""

import heapq
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any, NamedTuple

from dxm import _timing
from dxm._timing import CODE

WORKER_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
MANY = 64  # the workers for which each stage is projected
#: What a task costs client and scheduler, which hand them out one after another.
DISPATCH_SECONDS = 0.002
SHORTEST_LOAD = 0.01  # a shorter one found its thing loaded, and is part of the task's work

Loads = dict[str, float]  # seconds, by the name of a model, a gallery or other thing to load


class Span(NamedTuple):
    """One run of a task. Its times are seconds since the job began, by the client's clock."""

    stage: str
    worker: str
    start: float
    end: float
    #: Of the worker's whole process.
    cpu_seconds: float
    #: The seconds that each thing which it used took to load: 0 if the worker had it already.
    loads: Loads
    #: The number of the call that handed it out.
    call: int
    #: Its height in a sum's tree. It awaits the tasks of the levels below.
    level: int

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def own_seconds(self) -> float:
        """On a worker that has loaded everything."""
        return max(self.seconds - sum(self.loads.values()), 0.0)

    def seconds_on(self, loaded: Loads, loads: Loads) -> float:
        """On a worker that has ``loaded`` some things, to which it adds those that it lacks."""
        seconds = self.own_seconds
        for name in {CODE, *self.loads}:
            seconds += loads[name] - loaded.get(name, 0.0)
            loaded[name] = loads[name]
        return seconds


class Wave(NamedTuple):
    #: By level, and then by start.
    spans: list[Span]
    #: What loading each thing takes a worker that lacks it.
    loads: Loads
    #: Whether every worker runs its one task.
    is_warm_up: bool


@dataclass
class Trace:
    spans: list[Span] = field(default_factory=list)
    #: The stages that run a copy of one task on every worker.
    warm_ups: list[str] = field(default_factory=list)
    #: The job's length, once ``stop`` has been called.
    seconds: float = 0.0
    #: Whether an earlier command did part of the job, whose tasks are then missing.
    resumed: bool = False

    def __post_init__(self) -> None:
        self._began = _timing.command_began or time.perf_counter()
        self._calls = count()

    def stop(self) -> None:
        self.seconds = self._now()

    def _now(self) -> float:
        return round(time.perf_counter() - self._began, 4)

    def as_tree(self) -> dict[str, Any]:
        columns = {name: [getattr(span, name) for span in self.spans] for name in Span._fields}
        facts = {"warm_ups": self.warm_ups, "seconds": self.seconds, "resumed": self.resumed}
        return {"spans": columns, **facts}

    @classmethod
    def of_tree(cls, tree: dict[str, Any]) -> "Trace":
        rows = zip(*(tree["spans"][name] for name in Span._fields), strict=True)
        spans = [Span(*row) for row in rows]
        return cls(spans, tree["warm_ups"], tree["seconds"], tree["resumed"])

    def idle(self) -> list[tuple[float, float]]:
        """The intervals in which no task ran."""
        busy = joined((span.start, span.end) for span in self.spans)
        edges = [0.0, *chain.from_iterable(busy), self.seconds]
        return [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]

    def by_stage(self) -> dict[str, list[Span]]:
        stages = defaultdict(list)
        for span in sorted(self.spans, key=lambda span: span.start):
            stages[span.stage].append(span)
        return dict(stages)

    def waves(self) -> Iterator[Wave]:
        loads: Loads = {}
        for span in self.spans:
            loads |= {name: max(s, loads.get(name, 0.0)) for name, s in span.loads.items()}
        code: dict[str, float] = defaultdict(float)
        for spans in self._under_way_together():
            for span in spans:
                code[span.worker] += span.loads.get(CODE, 0.0)
            # Nothing says which code a task uses, so it needs all that any worker has loaded.
            loads = loads | {CODE: max(code.values())}
            if all(span.stage in self.warm_ups for span in spans):
                yield Wave([max(spans, key=lambda span: span.own_seconds)], loads, True)
            else:
                yield Wave(sorted(spans, key=lambda span: (span.level, span.start)), loads, False)

    def _under_way_together(self) -> list[list[Span]]:
        by_call = defaultdict(list)
        for span in sorted(self.spans, key=lambda span: span.start):
            by_call[span.call].append(span)
        together: list[list[Span]] = []
        end = -math.inf
        for spans in by_call.values():
            if spans[0].start >= end:
                together.append([])
            together[-1] += spans
            end = max(end, *(span.end for span in spans))
        return together

    def projected(self, counts: Iterable[int]) -> dict[int, dict[str, float]]:
        """By number of workers and by stage, the seconds that it would add to the job."""
        workers: dict[int, list[Loads]] = {n: [{} for _ in range(n)] for n in counts}
        seconds: dict[int, dict[str, float]] = {n: defaultdict(float) for n in workers}
        for wave in self.waves():
            for n in workers:
                _schedule(wave, workers[n], seconds[n])
        return seconds

    def summary(self) -> dict[str, Any]:
        """What a run's result and report say of its time."""
        client = sum(end - start for start, end in self.idle())
        projected = self.projected(WORKER_COUNTS)
        totals = {n: client + sum(stages.values()) for n, stages in projected.items()}
        return {
            "resumed": self.resumed,
            "workers": len({span.worker for span in self.spans}),
            "seconds": round(self.seconds, 3),
            "client_seconds": round(client, 3),
            **_work(self.spans),
            "projection": [
                {"workers": n, "seconds": round(total, 3), "gain": round(totals[1] / total, 2)}
                for n, total in totals.items()
            ],
            "stages": [
                {
                    "stage": name,
                    **_work(spans),
                    f"seconds_on_{MANY}": round(projected[MANY][name], 3),
                }
                for name, spans in self.by_stage().items()
            ],
        }


def _work(spans: list[Span]) -> dict[str, Any]:
    return {
        "tasks": len(spans),
        "work_seconds": round(sum(span.seconds for span in spans), 3),
        "cpu_seconds": round(sum(span.cpu_seconds for span in spans), 3),
        "loading_seconds": round(sum(span.seconds - span.own_seconds for span in spans), 3),
        "longest_task_seconds": round(max((span.seconds for span in spans), default=0.0), 3),
    }


def joined(intervals: Iterable[tuple[float, float]], gap: float = 0.0) -> list[tuple[float, float]]:
    """The union of intervals, in order. Those that are at most ``gap`` apart become one."""
    union: list[tuple[float, float]] = []
    for start, end in sorted(intervals):
        if union and start <= union[-1][1] + gap:
            union[-1] = (union[-1][0], max(union[-1][1], end))
        else:
            union.append((start, end))
    return union


def _schedule(wave: Wave, workers: list[Loads], seconds: dict[str, float]) -> None:
    """Give each task to the worker that is free first, and add the time to the stages' ``seconds``.

    ``workers`` has what each has loaded so far.
    """
    free = [(0.0, worker) for worker in range(len(workers))]
    finished = ready = 0.0
    level = 0
    for place, span in enumerate(wave.spans * len(workers) if wave.is_warm_up else wave.spans):
        if span.level > level:
            level, ready = span.level, finished
        start, worker = heapq.heappop(free)
        start = max(start, ready, place * DISPATCH_SECONDS)
        # A sum runs where its parts are, and that worker has loaded what it needs.
        end = start + (span.own_seconds if level else span.seconds_on(workers[worker], wave.loads))
        heapq.heappush(free, (end, worker))
        seconds[span.stage] += max(end - finished, 0.0)
        finished = max(finished, end)


#: What hears of a task that has ended. Its span starts at 0, and has no call yet.
Note = Callable[[Span], None]
_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def tracing() -> Iterator[Trace]:
    """Trace the tasks that run within. A job within another adds to that one's trace."""
    trace = current_trace() or Trace()
    token = _trace.set(trace)
    try:
        yield trace
    finally:
        _trace.reset(token)


def current_trace() -> Trace | None:
    """None within a task, whose own tasks are part of its time."""
    return None if _is_in_task() else _trace.get()


def _is_in_task() -> bool:
    return _timing.loads.get() is not None


def new_call() -> Note:
    """What hears of the tasks that are handed out next. A task ends then, since clocks differ."""
    trace = current_trace()
    if trace is None:
        return lambda span: None
    call = next(trace._calls)

    def note(span: Span) -> None:
        end = trace._now()
        trace.spans.append(span._replace(start=round(end - span.seconds, 4), end=end, call=call))

    return note


@contextmanager
def timed(stage: str, level: int, worker: str, note: Note) -> Iterator[None]:
    """Around a task, wherever it runs."""
    if _is_in_task():
        yield
        return
    loads: Loads = {}
    started, cpu_started = time.perf_counter(), time.process_time()
    token = _timing.loads.set(loads)
    try:
        yield
    finally:
        _timing.loads.reset(token)
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    loads = {name: round(s, 4) if s >= SHORTEST_LOAD else 0.0 for name, s in loads.items()}
    note(Span(stage, worker, 0.0, seconds, round(cpu_seconds, 4), loads, 0, level))
