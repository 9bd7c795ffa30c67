"""One pass over some codes, which keeps the items that may be among each query's best."""

from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import inlined, kernel, span
from dxm._solvers.lasso.fixed_point import ROWS
from dxm._solvers.scan.bounds import Asking, add_term, multiply, prepare, sum_columns
from dxm._solvers.scan.codes import TILE, Codes
from dxm._solvers.scan.extremes import larger, smaller

RUN = 32  # bounds that are tested together against the threshold
GIVEN_UP = -1
#: Bounds on the lowest and on the highest score of all items, wanted or not.
LOW_FROM, LOW_TO, HIGH_FROM, HIGH_TO = range(4)


class Lists(NamedTuple):
    """What each query has found so far."""

    #: A heap of its best lower bounds. No item can be a hit that is below the least by ``margins``.
    heaps: np.ndarray
    margins: np.ndarray
    #: The others, with their upper bounds. A query has a column, so unused room is never touched.
    items: np.ndarray
    uppers: np.ndarray
    counts: np.ndarray
    extremes: np.ndarray

    @classmethod
    def empty(cls, margins: np.ndarray, count: int, room: int) -> "Lists":
        n_queries = len(margins)
        extremes = np.empty((n_queries, 4), np.float32)
        extremes[:] = np.inf, np.inf, -np.inf, -np.inf
        return cls(
            np.full((n_queries, count), -np.inf, np.float32),
            margins,
            np.empty((room, n_queries), np.int64),
            np.empty((room, n_queries), np.float32),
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
def _threshold(lists: Lists, query: int) -> np.float32:
    return np.float32(lists.heaps[query, 0] - lists.margins[query])


@inlined
def _make_room(lists: Lists, query: int) -> None:
    """Drop what has been overtaken. With too many near ties left, the query is given up."""
    threshold = _threshold(lists, query)
    kept = 0
    for i in range(lists.counts[query]):
        lists.items[kept, query] = lists.items[i, query]
        lists.uppers[kept, query] = lists.uppers[i, query]
        kept += lists.uppers[i, query] >= threshold
    lists.counts[query] = kept if 2 * (kept + TILE) <= len(lists.items) else GIVEN_UP


@inlined
def _note_extremes(lower: np.ndarray, upper: np.ndarray, size: int, known: np.ndarray) -> float:
    """Returns the tile's highest upper bound."""
    lowest, highest = lower[0], upper[0]
    for i in span(0, size):
        lowest = smaller(lowest, lower[i])
        highest = larger(highest, upper[i])
    if lowest < known[LOW_TO] or highest > known[HIGH_FROM]:
        low_to, high_from = known[LOW_TO], known[HIGH_FROM]
        for i in span(0, size):
            low_to = smaller(low_to, upper[i])
            high_from = larger(high_from, lower[i])
        known[LOW_FROM], known[LOW_TO] = min(known[LOW_FROM], lowest), low_to
        known[HIGH_FROM], known[HIGH_TO] = high_from, max(known[HIGH_TO], highest)
    return highest


@inlined
def _offer(
    lower: np.ndarray,
    upper: np.ndarray,
    wanted: np.ndarray,
    items: np.ndarray,
    lists: Lists,
    query: int,
) -> None:
    """``wanted`` fills the tile, and is False beyond its items."""
    threshold = _threshold(lists, query)
    heap = lists.heaps[query]
    count = lists.counts[query]
    for start in range(0, TILE, RUN):
        any_above = False
        for i in span(start, start + RUN):
            any_above |= (upper[i] >= threshold) & wanted[i]
        if not any_above:
            continue
        for i in span(start, start + RUN):
            if upper[i] >= threshold and wanted[i]:
                lists.items[count, query], lists.uppers[count, query] = items[i], upper[i]
                count += 1
                if lower[i] > heap[0]:
                    _replace_least(heap, lower[i])
                    threshold = _threshold(lists, query)
    lists.counts[query] = count
    if count + TILE > len(lists.items):
        _make_room(lists, query)


@kernel
def sweep(
    asking: tuple[Asking, Asking],
    codes: tuple[Codes, Codes],
    n_terms: int,
    items: np.ndarray,
    wanted: np.ndarray,
    tiles: tuple[int, int],
    lists: Lists,
) -> None:
    """Offer a range of ``tiles`` to every query. ``items`` has the number of each row of codes."""
    prepared = (prepare(asking[0], codes[0]), prepare(asking[n_terms - 1], codes[n_terms - 1]))
    sums = np.zeros((2, ROWS, TILE), np.float32)
    lower, upper = np.empty(TILE, np.float32), np.empty(TILE, np.float32)
    ones = np.ones(TILE, np.float32)
    n_queries = len(lists.counts)
    for tile in range(tiles[0], tiles[1]):
        start = tile * TILE
        size = min(TILE, len(items) - start)
        for first in range(0, n_queries, ROWS):
            count = min(ROWS, n_queries - first)
            for term in range(n_terms):
                if len(codes[term].panels):
                    multiply(prepared[term], first, count, codes[term], tile, sums[term])
            for query in range(first, first + count):
                if lists.counts[query] == GIVEN_UP:
                    continue
                for term in range(n_terms):
                    own, ask, code = sums[term, query - first], asking[term], codes[term]
                    scales = ones
                    if len(code.panels):
                        scales = code.scales[start:]
                    else:
                        sum_columns(prepared[term], query, ask.is_manhattan, code, tile, own)
                    constants = prepared[term].constants[query]
                    add_term(own, scales, constants, ask.factor, ask.power, not term, lower, upper)
                highest = _note_extremes(lower, upper, size, lists.extremes[query])
                if highest >= _threshold(lists, query):
                    _offer(lower, upper, wanted[start:], items[start:], lists, query)
