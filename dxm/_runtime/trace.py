"""When and where a job's tasks ran, and what that says about other numbers of workers.

A *wave* is the tasks that were handed out together. The projection schedules each wave's tasks
afresh, with their traced times, and adds the time in which no task ran, which is the client's.
"""

import heapq
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from dxm import _timing
from dxm._runtime.in_task import inside_task
from dxm._timing import CODE

WORKER_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
MANY = 64  # the workers for which each stage is projected
#: What a task costs client and scheduler, which hand them out one after another.
DISPATCH_SECONDS = 0.001
SHORTEST_LOAD = 0.01  # a shorter one found its thing loaded, and is part of the task's work


class Span(NamedTuple):
    """One run of a task. Its times are seconds since the job began, by the client's clock."""

    stage: str
    worker: str
    start: float
    end: float
    #: Of the worker's whole process.
    cpu_seconds: float
    #: The seconds that each thing which it used took to load: 0 if the worker had it already.
    loads: dict[str, float]
    wave: int
    #: Its height in a sum's tree. It awaits the tasks of the levels below.
    level: int

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def own_seconds(self) -> float:
        """On a worker that has loaded everything."""
        return max(self.seconds - sum(self.loads.values()), 0.0)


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
        self._waves = count()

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
        return cls(**tree | {"spans": [Span(*row) for row in rows]})

    @property
    def client_seconds(self) -> float:
        """Those in which no task ran."""
        busy = joined((span.start, span.end) for span in self.spans)
        return max(self.seconds - sum(end - start for start, end in busy), 0.0)

    def by_stage(self) -> dict[str, list[Span]]:
        stages = defaultdict(list)
        for span in sorted(self.spans, key=lambda span: span.start):
            stages[span.stage].append(span)
        return dict(stages)

    def waves(self) -> list[list[Span]]:
        """Each with its tasks by level and start. Waves that were under way together are one."""
        handed_out = defaultdict(list)
        for span in sorted(self.spans, key=lambda span: span.start):
            handed_out[span.wave].append(span)
        waves: list[list[Span]] = []
        end = -1.0
        for spans in handed_out.values():
            if spans[0].start >= end:
                waves.append([])
            waves[-1] += spans
            end = max(end, *(span.end for span in spans))
        return [sorted(wave, key=lambda span: (span.level, span.start)) for wave in waves]

    def projected(self, n_workers: int) -> dict[str, float]:
        """By stage, the seconds that it would add to the job on so many workers."""
        schedule = _Schedule(self, n_workers)
        for wave in self.waves():
            schedule.run(wave)
        return schedule.seconds

    def summary(self) -> dict[str, Any]:
        """What a run's result and report say of its time."""
        client = self.client_seconds
        projected = {n: self.projected(n) for n in WORKER_COUNTS}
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


class _Schedule:
    """Simulated workers. The one that is free first takes a task, and loads what it lacks."""

    def __init__(self, trace: Trace, n_workers: int) -> None:
        self.seconds = dict.fromkeys((span.stage for span in trace.spans), 0.0)
        self._warm_ups = trace.warm_ups
        self._load_seconds: dict[str, float] = {}
        for span in trace.spans:
            for name, seconds in span.loads.items():
                self._load_seconds[name] = max(self._load_seconds.get(name, 0.0), seconds)
        #: What each traced worker had spent on code so far. A task may need any of that code.
        self._code_seconds: dict[str, float] = defaultdict(float)
        #: For each simulated worker, the seconds that it has spent on loading each thing.
        self._loaded: list[dict[str, float]] = [{} for _ in range(n_workers)]

    def run(self, wave: list[Span]) -> None:
        for span in wave:
            self._code_seconds[span.worker] += span.loads.get(CODE, 0.0)
        self._load_seconds[CODE] = max(self._code_seconds.values())
        if all(span.stage in self._warm_ups for span in wave):
            wave = [max(wave, key=lambda span: span.own_seconds)] * len(self._loaded)

        free = [(0.0, worker) for worker in range(len(self._loaded))]
        finished = ready = 0.0
        level = 0
        for place, span in enumerate(wave):
            if span.level > level:
                level, ready = span.level, finished
            start, worker = heapq.heappop(free)
            end = max(start, ready, place * DISPATCH_SECONDS) + self._seconds_on(worker, span)
            heapq.heappush(free, (end, worker))
            self.seconds[span.stage] += max(end - finished, 0.0)
            finished = max(finished, end)

    def _seconds_on(self, worker: int, span: Span) -> float:
        seconds = span.own_seconds
        loaded = self._loaded[worker]
        for name in {CODE, *span.loads}:
            seconds += self._load_seconds[name] - loaded.get(name, 0.0)
            loaded[name] = self._load_seconds[name]
        return seconds


class Timing(NamedTuple):
    """What a worker says of a task that has ended."""

    stage: str
    worker: str
    seconds: float
    cpu_seconds: float
    loads: dict[str, float]
    level: int


Note = Callable[[Timing], None]
_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def tracing() -> Iterator[Trace]:
    """Trace the tasks of any job that runs within."""
    trace = Trace()
    token = _trace.set(trace)
    try:
        yield trace
    finally:
        _trace.reset(token)


def current_trace() -> Trace | None:
    """None within a task, whose own tasks are part of its time."""
    return None if inside_task.get() else _trace.get()


def new_wave() -> Note:
    """What to call as each of its tasks ends. That moment is its end, since clocks differ."""
    trace = current_trace()
    if trace is None:
        return lambda timing: None
    wave = next(trace._waves)

    def note(timing: Timing) -> None:
        stage, worker, seconds, cpu_seconds, loads, level = timing
        end = trace._now()
        start = round(end - seconds, 4)
        trace.spans.append(Span(stage, worker, start, end, cpu_seconds, loads, wave, level))

    return note


@contextmanager
def timed(stage: str, level: int, worker: str, note: Note) -> Iterator[None]:
    """Around a task, wherever it runs."""
    if inside_task.get():
        yield
        return
    loads: dict[str, float] = {}
    started, cpu_started = time.perf_counter(), time.process_time()
    token = _timing.loads.set(loads)
    try:
        yield
    finally:
        _timing.loads.reset(token)
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    loads = {name: round(s, 4) if s >= SHORTEST_LOAD else 0.0 for name, s in loads.items()}
    note(Timing(stage, worker, seconds, round(cpu_seconds, 4), loads, level))
