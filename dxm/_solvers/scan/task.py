"""What one scan is given, its scratch space, and the items that it has kept for each query."""

from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import inlined, span
from dxm._solvers.scan.bounds import Prepared, QueryTerm, prepare
from dxm._solvers.scan.codes import TILE, QuantisedRows
from dxm._solvers.simd.fixed_point import ROWS
from dxm._solvers.simd.instructions import larger, smaller

Queries = tuple[Prepared, Prepared]  # by term


class ScanTask(NamedTuple):
    """Some tiles of codes. A score of one term has it twice, so that one compiled kernel serves."""

    query_terms: tuple[QueryTerm, QueryTerm]
    codes: tuple[QuantisedRows, QuantisedRows]
    n_terms: int
    #: For each row of the codes: its item's number, and whether that may be a hit. An empty
    #: ``wanted`` stands for all, and saves reading it.
    items: np.ndarray
    wanted: np.ndarray
    first_tile: int
    stop_tile: int


class Scratch(NamedTuple):
    """For a tile. ``sums`` has ``ROWS`` queries' for each term."""

    sums: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    ones: np.ndarray
    everything: np.ndarray


@inlined
def begin(task: ScanTask) -> tuple[Queries, Scratch]:
    first = prepare(task.query_terms[0], task.codes[0])
    second = prepare(task.query_terms[1], task.codes[1]) if task.n_terms > 1 else first
    scratch = Scratch(
        np.zeros((2, ROWS, TILE), np.float32),
        np.zeros(TILE, np.float32),
        np.zeros(TILE, np.float32),
        np.ones(TILE, np.float32),
        np.ones(TILE, np.bool_),
    )
    return (first, second), scratch


RUN = 64  # bounds that are tested together against the threshold
GIVEN_UP = -1
#: Bounds on the lowest and on the highest score of all items, wanted or not.
LOW_FROM, LOW_TO, HIGH_FROM, HIGH_TO = range(4)


class Lists(NamedTuple):
    """What each query has found so far."""

    #: A heap of its best lower bounds. No item can be a hit that is below the least by ``margins``.
    heaps: np.ndarray
    margins: np.ndarray
    #: The others, with their upper bounds. A query has a column, so unused space is never touched.
    items: np.ndarray
    uppers: np.ndarray
    counts: np.ndarray
    extremes: np.ndarray

    @classmethod
    def empty(cls, margins: np.ndarray, count: int, capacity: int) -> "Lists":
        n_queries = len(margins)
        extremes = np.empty((n_queries, 4), np.float32)
        extremes[:] = np.inf, np.inf, -np.inf, -np.inf
        return cls(
            np.full((n_queries, count), -np.inf, np.float32),
            margins,
            np.empty((capacity, n_queries), np.int64),
            np.empty((capacity, n_queries), np.float32),
            np.zeros(n_queries, np.int64),
            extremes,
        )


@inlined
def _replace_least(heap: np.ndarray, value: np.float32) -> None:
    place = 0
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        if child + 1 < len(heap) and heap[child + 1] < heap[child]:
            child += 1
        if heap[child] >= value:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = value


@inlined
def threshold_of(lists: Lists, query: int) -> np.float32:
    return np.float32(lists.heaps[query, 0] - lists.margins[query])


@inlined
def _compact(lists: Lists, query: int) -> None:
    """Drop what has been overtaken. With too many near ties left, the query is given up."""
    threshold = threshold_of(lists, query)
    kept = 0
    for i in range(lists.counts[query]):
        lists.items[kept, query] = lists.items[i, query]
        lists.uppers[kept, query] = lists.uppers[i, query]
        kept += lists.uppers[i, query] >= threshold
    lists.counts[query] = kept if 2 * (kept + TILE) <= len(lists.items) else GIVEN_UP


@inlined
def _note_extremes(lower: np.ndarray, upper: np.ndarray, known: np.ndarray) -> float:
    """Returns the highest upper bound."""
    lowest, highest = lower[0], upper[0]
    for i in span(0, len(lower)):
        lowest = smaller(lowest, lower[i])
        highest = larger(highest, upper[i])
    if lowest < known[LOW_TO] or highest > known[HIGH_FROM]:
        low_to, high_from = known[LOW_TO], known[HIGH_FROM]
        for i in span(0, len(lower)):
            low_to = smaller(low_to, upper[i])
            high_from = larger(high_from, lower[i])
        known[LOW_FROM], known[LOW_TO] = min(known[LOW_FROM], lowest), low_to
        known[HIGH_FROM], known[HIGH_TO] = high_from, max(known[HIGH_TO], highest)
    return highest


@inlined
def offer(
    lower: np.ndarray,
    upper: np.ndarray,
    wanted: np.ndarray,
    items: np.ndarray,
    lists: Lists,
    query: int,
) -> None:
    """Up to a tile of items, with their bounds."""
    threshold = threshold_of(lists, query)
    if _note_extremes(lower, upper, lists.extremes[query]) < threshold:
        return
    heap = lists.heaps[query]
    count = lists.counts[query]
    for start in range(0, len(lower), RUN):
        stop = min(start + RUN, len(lower))
        best = np.float32(-np.inf)
        for i in span(start, stop):
            bound = upper[i]
            best = larger(best, bound if wanted[i] else np.float32(-np.inf))
        if best < threshold:
            continue
        for i in span(start, stop):
            if upper[i] >= threshold and wanted[i]:
                lists.items[count, query], lists.uppers[count, query] = items[i], upper[i]
                count += 1
                if lower[i] > heap[0]:
                    _replace_least(heap, lower[i])
                    threshold = threshold_of(lists, query)
    lists.counts[query] = count
    if count + TILE > len(lists.items):
        _compact(lists, query)
