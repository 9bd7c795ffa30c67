"""Reservations about single rows, which are counted and reported."""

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


def flags_of(solution: Solution) -> np.ndarray:
    flags = UNCERTIFIED * solution.uncertified + OUT_OF_REACH * solution.out_of_reach
    return flags.astype(np.uint8)


def count(flags: np.ndarray) -> dict[str, int]:
    return {name: int(np.count_nonzero(flags & bit)) for name, (bit, _) in _WORDS.items()}


def describe(flags: np.ndarray, what: str) -> list[str]:
    return [
        f"{n} of {len(flags)} {what} {_WORDS[name][1]}." for name, n in count(flags).items() if n
    ]


def warn_of(flags: np.ndarray, what: str) -> None:
    for message in describe(flags, what):
        warn(message)
