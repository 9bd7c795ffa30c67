"""For each query, the few items that may be among its best, from a scan in one or more threads."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from dxm._solvers.jit import bare, kernel
from dxm._solvers.scan.bounds import QueryTerm, add_term, form_of
from dxm._solvers.scan.codes import TILE, QuantisedRows
from dxm._solvers.scan.products import interleave, sum_columns, sum_panels
from dxm._solvers.scan.single_query import sweep_each
from dxm._solvers.scan.task import (
    GIVEN_UP,
    HIGH_FROM,
    Lists,
    Queries,
    ScanTask,
    Scratch,
    begin,
    offer,
)
from dxm._solvers.simd.fixed_point import ROWS


@kernel
def sweep_together(task: ScanTask, lists: Lists) -> None:
    prepared, scratch = begin(task)
    pairs = (task.codes[0].int8_codes.view(np.int16), task.codes[1].int8_codes.view(np.int16))
    panels = np.empty((2, TILE * max(pairs[0].shape[1], pairs[1].shape[1])), np.int16)
    _sweep(task, prepared, pairs, panels, scratch, lists)


@bare
def _sweep(
    task: ScanTask,
    prepared: Queries,
    pairs: tuple[np.ndarray, np.ndarray],
    panels: np.ndarray,
    scratch: Scratch,
    lists: Lists,
) -> None:
    n_queries = len(lists.counts)
    for tile in range(task.first_tile, task.stop_tile):
        items = task.items[tile * TILE :][:TILE]
        wanted = task.wanted[tile * TILE :] if len(task.wanted) else scratch.everything
        lower, upper = scratch.lower[: len(items)], scratch.upper[: len(items)]
        for term in range(task.n_terms):
            if len(pairs[term]):
                interleave(pairs[term], tile, panels[term])
        for first in range(0, n_queries, ROWS):
            for term in range(task.n_terms):
                if len(pairs[term]):
                    sum_panels(prepared[term], first, panels[term], scratch.sums[term])
            for query in range(first, min(first + ROWS, n_queries)):
                if lists.counts[query] != GIVEN_UP:
                    _bound_tile(task, prepared, query, tile, scratch)
                    offer(lower, upper, wanted, items, lists, query)


@bare
def _bound_tile(task: ScanTask, prepared: Queries, query: int, tile: int, scratch: Scratch) -> None:
    """Write one query's bounds on a tile's scores to ``scratch.lower`` and ``scratch.upper``.

    For the terms that have int8 codes, ``sum_panels`` must have filled ``scratch.sums`` first.
    """
    for term in range(task.n_terms):
        ask, codes, own = task.query_terms[term], task.codes[term], prepared[term]
        sums, scales = scratch.sums[term, query % ROWS], scratch.ones
        if len(codes.columns):
            sum_columns(own, query, ask.is_manhattan, codes, tile, sums)
        else:
            scales = codes.scales[tile * TILE :]
        form = form_of(own.constants[query], ask)
        add_term(form, sums, scales, not term, scratch.lower, scratch.upper)


POWERS = (1, 3, 7)
#: A query that keeps more than one item in so many is better ranked in full.
LONGEST_SHARE = 8
MOST_ENTRIES = 1 << 26  # of all lists together
FEWEST_TOGETHER = 16  # queries that repay interleaving the int8 codes
TILES_FOR_A_THREAD = 64  # fewer don't repay starting one


@dataclass(frozen=True, eq=False)
class QuantisedBlock:
    """The codes of some items, for each of one or two terms, and those items' numbers."""

    codes: Sequence[QuantisedRows]
    items: np.ndarray

    @cached_property
    def n_tiles(self) -> int:
        return math.ceil(len(self.items) / TILE)

    def narrowed(self, wanted: np.ndarray) -> "QuantisedBlock":
        rows = np.flatnonzero(wanted[self.items])
        return QuantisedBlock([codes.of_rows(rows) for codes in self.codes], self.items[rows])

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
    return max(MOST_ENTRIES // (_list_capacity(n_items, count) * threads), 1)


def _list_capacity(n_items: int, count: int) -> int:
    return 2 * (n_items // LONGEST_SHARE + count + TILE)


def shortlists(
    query_terms: Sequence[QueryTerm],
    blocks: Sequence[QuantisedBlock],
    marks: Sequence[np.ndarray],
    count: int,
    margins: np.ndarray,
    threads: int,
) -> list[Shortlist]:
    """Every marked item whose score may be within a query's margin of its ``count``-th best."""
    assert len(query_terms) <= 2
    assert all(term.power in POWERS for term in query_terms)
    starts = np.cumsum([0, *(block.n_tiles for block in blocks)]).tolist()
    capacity = _list_capacity(sum(len(block.items) for block in blocks), count)
    threads = max(min(threads, starts[-1] * len(margins) // TILES_FOR_A_THREAD), 1)
    is_wide = any(codes.is_wide for codes in blocks[0].codes)
    sweep = sweep_each if is_wide and len(margins) < FEWEST_TOGETHER else sweep_together

    def scan(stretch: tuple[int, int]) -> Lists:
        lists = Lists.empty(margins, count, capacity)
        for block, wanted, start in zip(blocks, marks, starts, strict=False):
            tiles = (max(stretch[0] - start, 0), min(stretch[1] - start, block.n_tiles))
            if tiles[0] < tiles[1]:
                both = (query_terms[0], query_terms[-1]), (block.codes[0], block.codes[-1])
                sweep(ScanTask(*both, len(query_terms), block.items, wanted, *tiles), lists)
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
