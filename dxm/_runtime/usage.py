"""The time and memory that a task takes."""

import ctypes
import gc
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import psutil

SAMPLE_SECONDS = 0.005


@dataclass
class Usage:
    #: On the clock, by step.
    seconds: dict[str, float] = field(default_factory=dict)
    cpu_seconds: float = 0.0
    #: How far the process's resident memory rose, in bytes.
    memory: int = 0

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[step] = time.perf_counter() - started


@contextmanager
def measuring() -> Iterator[Usage]:
    """Resident memory is sampled. Tracing would slow the work, and miss compiled libraries."""
    _give_back_free_memory()
    process = psutil.Process()
    before = process.memory_info().rss
    usage = Usage()
    finished = threading.Event()

    def sample() -> None:
        usage.memory = max(usage.memory, process.memory_info().rss - before)

    def watch() -> None:
        while not finished.wait(SAMPLE_SECONDS):
            sample()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    started = time.process_time()
    try:
        yield usage
    finally:
        usage.cpu_seconds = time.process_time() - started
        finished.set()
        watcher.join()
        sample()


def _give_back_free_memory() -> None:
    """glibc keeps what earlier tasks freed, and the next would seem to need none."""
    gc.collect()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
