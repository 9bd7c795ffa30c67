"""Several reads or writes at the same time, so that a bucket's delay is paid once for all of them.

The calls run one after another in the caller's thread until one of them has to wait for a bucket.
Another thread then goes on with the next. So nobody need know where rows are stored, and work on a
local disk, where threads would cost more than they save, never leaves its thread.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar, copy_context
from itertools import count
from operator import call
from typing import Any, TypeVar

Item = TypeVar("Item")
T = TypeVar("T")
MOST_CALLS = 32

#: The groups of calls that the running code is a part of, from the outermost.
_groups: ContextVar[tuple["_Group", ...]] = ContextVar("groups of calls", default=())
#: For the whole process. A group that gets no thread is left to its caller's.
_spare_threads = threading.Semaphore(128)


def at_once(
    function: Callable[[Item], T], items: Iterable[Item], most: int = MOST_CALLS
) -> list[T]:
    """``[function(item) for item in items]``, with up to ``most`` calls under way at a time.

    The calls must not depend on each other, and may use ``at_once`` themselves. After a failure no
    further call starts, and the error is raised when those under way have ended.
    """
    items = list(items)
    if len(items) < 2:
        return [function(item) for item in items]
    return _Group(function, items, most).run()


def together(*calls: Callable[[], Any]) -> list[Any]:
    """The results of different calls, which are made as by ``at_once``."""
    return at_once(call, calls)


def before_waiting() -> None:
    """Called before each request to a bucket, so that other threads use the time."""
    for group in _groups.get():
        group.add_thread()


class _Group:
    def __init__(self, function: Callable[[Any], Any], items: list[Any], most: int) -> None:
        self._function = function
        self._left = deque(enumerate(items))
        self._most = most
        self._numbers = count(2)  # of further threads; the caller's is the first
        self._results: list[Any] = [None] * len(items)
        self._errors: dict[int, BaseException] = {}
        self._threads: list[threading.Thread] = []
        self._context = copy_context()

    def run(self) -> list[Any]:
        try:
            self._work()
        finally:
            self._left.clear()
            for thread in self._threads:  # which grows only while one of them runs
                thread.join()
        if self._errors:
            raise self._errors[min(self._errors)]
        return self._results

    def add_thread(self) -> None:
        is_wanted = self._left and next(self._numbers) <= self._most
        if is_wanted and _spare_threads.acquire(blocking=False):
            context = self._context.copy()
            thread = threading.Thread(target=context.run, args=[self._help], daemon=True)
            thread.start()
            self._threads.append(thread)

    def _help(self) -> None:
        try:
            self._work()
        except BaseException as error:  # it ends the program, so it goes before any other
            self._errors[-1] = error
        finally:
            _spare_threads.release()

    def _work(self) -> None:
        token = _groups.set((*_groups.get(), self))
        try:
            while not self._errors and (job := self._next()):
                place, item = job
                try:
                    self._results[place] = self._function(item)
                except Exception as error:
                    self._errors[place] = error
        finally:
            _groups.reset(token)

    def _next(self) -> tuple[int, Any] | None:
        try:
            return self._left.popleft()
        except IndexError:
            return None
