"""Reservations about single rows, which are counted and reported."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from dxm._errors import warn
from dxm._solvers.lasso.working_set import Solution

UNCERTIFIED, OUT_OF_REACH, FELL_BACK, ZERO_CODE = 1, 2, 4, 8
_WORDS = {
    "uncertified": (UNCERTIFIED, "could not be certified as optimal"),
    "out_of_reach": (OUT_OF_REACH, "can't meet epsilon, and are the least-squares limit"),
    "fell_back": (FELL_BACK, "collapsed to zero, and come from the step before instead"),
    "zero_code": (ZERO_CODE, "are zero for a sample that isn't; a lower penalty would help"),
}
_collector: ContextVar[np.ndarray | None] = ContextVar("flags", default=None)


def flags_of(solution: Solution) -> np.ndarray:
    flags = UNCERTIFIED * solution.uncertified + OUT_OF_REACH * solution.out_of_reach
    return flags.astype(np.uint8)


def count(flags: np.ndarray) -> dict[str, int]:
    return {name: int(np.count_nonzero(flags & bit)) for name, (bit, _) in _WORDS.items()}


def describe(flags: np.ndarray, what: str) -> list[str]:
    return [
        f"{n} of {len(flags)} {what} {_WORDS[name][1]}." for name, n in count(flags).items() if n
    ]


@contextmanager
def collecting(n_rows: int) -> Iterator[np.ndarray]:
    """The flags that are announced while some rows are encoded, for a job to store."""
    collected = np.zeros(n_rows, np.uint8)
    token = _collector.set(collected)
    try:
        yield collected
    finally:
        _collector.reset(token)


def announce(flags: np.ndarray, what: str) -> None:
    """Hand the flags to the job that collects them, or else warn."""
    collected = _collector.get()
    if collected is not None and len(collected) == len(flags):
        collected |= flags
    else:
        for message in describe(flags, what):
            warn(message)
