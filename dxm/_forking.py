"""Going on in a forked child, which has its parent's memory but none of its other threads."""

import os
import threading
from collections.abc import Callable

_is_forked = False


def in_forked_child(function: Callable[[], None]) -> Callable[[], None]:
    """Have the function called in the child after every fork."""
    if hasattr(os, "register_at_fork"):  # Windows never forks
        os.register_at_fork(after_in_child=function)
    return function


@in_forked_child
def _note_fork() -> None:
    global _is_forked
    _is_forked = True


def is_forked() -> bool:
    """Whether this process was forked from one that had imported dxm."""
    return _is_forked


class ForkSafeLock:
    """A re-entrant lock that a forked child finds free, whichever thread of the parent held it."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}  # by process

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *exception: object) -> None:
        if lock := self._locks.get(os.getpid()):  # a child may leave a block that its parent began
            lock.release()
