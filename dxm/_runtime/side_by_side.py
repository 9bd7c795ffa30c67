"""Letting a worker's short tasks run side by side, so that one computes while another waits.

A task in a bucket waits for its rows and then for its writes, and a worker with one thread would
stand idle meanwhile. Such a task leaves the worker's pool of threads, and Dask starts the next. It
still ends only when its chunks are stored, and fails as any other does.
"""

import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import distributed

from dxm._store import buckets

#: A task that computes for longer than so many requests take has little to gain.
ROUND_TRIPS = 20
#: Nor can a task that is shorter than this fill much memory.
LONGEST_SECONDS = 1.0
MEMORY_SHARE = 0.5
KINDS_REMEMBERED = 256

#: For tasks outside the pool. With the one inside, four run at a time.
_places = threading.Semaphore(3)
#: By a kind of task, the CPU seconds of the last one here.
_cpu_seconds: dict[Hashable, float] = {}


@contextmanager
def side_by_side(worker: Any, kind: Hashable) -> Iterator[None]:
    """Around a task that is safe among threads. The first of its ``kind`` is only measured."""
    longest = min(ROUND_TRIPS * buckets.round_trip(), LONGEST_SECONDS)
    is_short = _cpu_seconds.get(kind, longest) < longest
    has_place = is_short and _has_room(worker) and _places.acquire(blocking=False)
    started = time.thread_time()
    try:
        if has_place:
            distributed.secede()
        yield
    finally:
        if has_place:
            _places.release()
    if len(_cpu_seconds) > KINDS_REMEMBERED:
        _cpu_seconds.clear()
    _cpu_seconds[kind] = time.thread_time() - started


def _has_room(worker: Any) -> bool:
    limit = worker.memory_manager.memory_limit
    return not limit or worker.monitor.get_process_memory() < MEMORY_SHARE * limit
