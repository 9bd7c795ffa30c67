"""For each query, the few items that may be among its best, from a scan in one or more threads."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from dxm._solvers.scan.batched import sweep_together
from dxm._solvers.scan.bounds import Asking
from dxm._solvers.scan.codes import TILE, Codes
from dxm._solvers.scan.lists import GIVEN_UP, HIGH_FROM, Lists
from dxm._solvers.scan.single_query import sweep_each
from dxm._solvers.scan.task import Task

POWERS = (1, 3, 7)
#: A query that keeps more than one item in so many is better ranked in full.
LONGEST_SHARE = 8
MOST_ENTRIES = 1 << 26  # of all lists together
FEWEST_TOGETHER = 16  # queries that repay interleaving the octets
TILES_FOR_A_THREAD = 64  # fewer don't repay starting one


@dataclass(frozen=True, eq=False)
class Shelf:
    """The codes of some items, for each of one or two terms, and those items' numbers."""

    codes: Sequence[Codes]
    items: np.ndarray

    @cached_property
    def n_tiles(self) -> int:
        return math.ceil(len(self.items) / TILE)

    def narrowed(self, wanted: np.ndarray) -> "Shelf":
        rows = np.flatnonzero(wanted[self.items])
        return Shelf([codes.of_rows(rows) for codes in self.codes], self.items[rows])

    def marks(self, wanted: np.ndarray | None) -> np.ndarray:
        """From a mask of all items to one of these. Without one it is empty."""
        return np.empty(0, bool) if wanted is None else wanted[self.items]


@dataclass(frozen=True)
class Shortlist:
    #: Ascending. None if the scan left too many.
    items: np.ndarray | None
    #: From and to where the lowest score of all items may lie, and then the highest.
    extremes: np.ndarray


def batch_size(n_items: int, count: int, threads: int) -> int:
    return max(MOST_ENTRIES // (_room(n_items, count) * threads), 1)


def _room(n_items: int, count: int) -> int:
    return 2 * (n_items // LONGEST_SHARE + count + TILE)


def shortlists(
    asking: Sequence[Asking],
    shelves: Sequence[Shelf],
    marks: Sequence[np.ndarray],
    count: int,
    margins: np.ndarray,
    threads: int,
) -> list[Shortlist]:
    """Every marked item whose score may be within a query's margin of its ``count``-th best."""
    assert len(asking) <= 2
    assert all(term.power in POWERS for term in asking)
    starts = np.cumsum([0, *(shelf.n_tiles for shelf in shelves)]).tolist()
    room = _room(sum(len(shelf.items) for shelf in shelves), count)
    threads = max(min(threads, starts[-1] * len(margins) // TILES_FOR_A_THREAD), 1)
    is_wide = any(codes.is_wide for codes in shelves[0].codes)
    sweep = sweep_each if is_wide and len(margins) < FEWEST_TOGETHER else sweep_together

    def scan(stretch: tuple[int, int]) -> Lists:
        lists = Lists.empty(margins, count, room)
        for shelf, wanted, start in zip(shelves, marks, starts, strict=False):
            tiles = (max(stretch[0] - start, 0), min(stretch[1] - start, shelf.n_tiles))
            if tiles[0] < tiles[1]:
                both = (asking[0], asking[-1]), (shelf.codes[0], shelf.codes[-1])
                sweep(Task(*both, len(asking), shelf.items, wanted, *tiles), lists)
        return lists

    first, *others = pairwise(starts[-1] * part // threads for part in range(threads + 1))
    if not others:
        return _joined([scan(first)], count)
    with ThreadPoolExecutor(len(others)) as pool:
        later = pool.map(scan, others)
        return _joined([scan(first), *later], count)


def _joined(parts: list[Lists], count: int) -> list[Shortlist]:
    lower_bounds = np.hstack([lists.heaps for lists in parts])
    thresholds = np.partition(lower_bounds, -count, axis=1)[:, -count] - parts[0].margins
    each = np.array([lists.extremes for lists in parts], np.float64)
    extremes = np.hstack([each.min(axis=0)[:, :HIGH_FROM], each.max(axis=0)[:, HIGH_FROM:]])
    found = []
    for query, threshold in enumerate(thresholds):
        items = None
        if all(lists.counts[query] != GIVEN_UP for lists in parts):
            items = np.sort(np.concatenate([_above(lists, query, threshold) for lists in parts]))
        found.append(Shortlist(items, extremes[query]))
    return found


def _above(lists: Lists, query: int, threshold: float) -> np.ndarray:
    count = lists.counts[query]
    return lists.items[:count, query][lists.uppers[:count, query] >= threshold]
