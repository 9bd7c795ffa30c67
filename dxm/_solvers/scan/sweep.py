"""One pass over some codes: for many queries together, or for a few that look at nibbles first."""

from typing import Any, NamedTuple

import numba
import numpy as np

from dxm._solvers.jit import INLINED, kernel
from dxm._solvers.lasso.fixed_point import ROWS
from dxm._solvers.scan.bounds import Asking, Prepared, add_term, prepare
from dxm._solvers.scan.codes import TILE, Codes
from dxm._solvers.scan.lists import GIVEN_UP, Lists, mark_open, offer
from dxm._solvers.scan.products import interleave, sum_columns, sum_nibbles, sum_octets, sum_panels

#: Where nibbles leave more items of a tile than this, the next few tiles go without them.
MOST_LEFT, TILES_WITHOUT = TILE // 2, 15

# Counting the references to so many arrays would take as long as the bounds themselves.
_uncounted: Any = numba.njit(**INLINED, _nrt=False)


class Task(NamedTuple):
    """Some tiles of codes. A score of one term has it twice, so that one compiled kernel serves."""

    asking: tuple[Asking, Asking]
    codes: tuple[Codes, Codes]
    n_terms: int
    #: For each row of the codes: its item's number, and whether that may be a hit.
    items: np.ndarray
    wanted: np.ndarray
    first_tile: int
    stop_tile: int


class Scratch(NamedTuple):
    sums: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    ones: np.ndarray


@numba.njit(**INLINED)
def _begin(task: Task) -> tuple[tuple[Prepared, Prepared], Scratch]:
    first = prepare(task.asking[0], task.codes[0])
    second = prepare(task.asking[1], task.codes[1]) if task.n_terms > 1 else first
    sums = np.zeros((2, ROWS, TILE), np.float32)
    lower, upper = np.empty(TILE, np.float32), np.empty(TILE, np.float32)
    return (first, second), Scratch(sums, lower, upper, np.ones(TILE, np.float32))


@_uncounted
def _bound_tile(
    task: Task,
    prepared: tuple[Prepared, Prepared],
    query: int,
    tile: int,
    is_coarse: bool,
    scratch: Scratch,
) -> None:
    """From the wide terms' sums, which must be there, and the narrow ones', which stay there."""
    for term in range(task.n_terms):
        ask, codes, own = task.asking[term], task.codes[term], prepared[term]
        sums, scales, constants = scratch.sums[term, query % ROWS], scratch.ones, own.constants
        if len(codes.columns):
            sum_columns(own, query, ask.is_manhattan, codes, tile, sums)
        else:
            scales = codes.scales[tile * TILE :]
            constants = own.coarse_constants if is_coarse else constants
        lower, upper = scratch.lower, scratch.upper
        add_term(sums, scales, constants[query], ask.factor, ask.power, not term, lower, upper)


@kernel
def sweep_together(task: Task, lists: Lists) -> None:
    prepared, scratch = _begin(task)
    pairs = (task.codes[0].octets.view(np.int16), task.codes[1].octets.view(np.int16))
    panels = np.empty((2, TILE * max(pairs[0].shape[1], pairs[1].shape[1])), np.int16)
    _together(task, prepared, pairs, panels, scratch, lists)


@_uncounted
def _together(
    task: Task,
    prepared: tuple[Prepared, Prepared],
    pairs: tuple[np.ndarray, np.ndarray],
    panels: np.ndarray,
    scratch: Scratch,
    lists: Lists,
) -> None:
    n_queries = len(lists.counts)
    for tile in range(task.first_tile, task.stop_tile):
        items, wanted = task.items[tile * TILE :][:TILE], task.wanted[tile * TILE :]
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
                    _bound_tile(task, prepared, query, tile, False, scratch)
                    offer(lower, upper, wanted, items, lists, query)


class Left(NamedTuple):
    """Room for the rows of a tile that nibbles leave open, and for what is known of them."""

    marks: np.ndarray
    mark_words: np.ndarray
    rows: np.ndarray
    items: np.ndarray
    wanted: np.ndarray
    sums: np.ndarray
    scales: np.ndarray
    #: By query, the first tile for which nibbles are tried again.
    resuming: np.ndarray


@kernel
def sweep_each(task: Task, lists: Lists) -> None:
    prepared, scratch = _begin(task)
    marks = np.zeros(TILE, np.uint8)
    left = Left(
        marks,
        marks.view(np.uint64),
        np.empty(TILE, np.int64),
        np.empty(TILE, np.int64),
        np.empty(TILE, np.bool_),
        np.empty(TILE, np.float32),
        np.empty(TILE, np.float32),
        np.zeros(len(lists.counts), np.int64),
    )
    _each(task, prepared, scratch, left, lists)


@_uncounted
def _each(
    task: Task, prepared: tuple[Prepared, Prepared], scratch: Scratch, left: Left, lists: Lists
) -> None:
    for tile in range(task.first_tile, task.stop_tile):
        for query in range(len(lists.counts)):
            if lists.counts[query] != GIVEN_UP:
                count = _open_rows(task, prepared, query, tile, scratch, left, lists)
                if count:
                    _offer_rows(task, prepared, query, count, scratch, left, lists)


@_uncounted
def _open_rows(
    task: Task,
    prepared: tuple[Prepared, Prepared],
    query: int,
    tile: int,
    scratch: Scratch,
    left: Left,
    lists: Lists,
) -> int:
    """List the rows of a tile that nibbles can't rule out, and return how many they are."""
    start = tile * TILE
    size = min(TILE, len(task.items) - start)
    is_coarse = tile >= left.resuming[query]
    for term in range(task.n_terms):
        if is_coarse and len(task.codes[term].octets):
            sums = scratch.sums[term, query % ROWS]
            sum_nibbles(prepared[term], query, task.codes[term], tile, sums)
    _bound_tile(task, prepared, query, tile, True, scratch)  # which also sums the narrow terms
    if not is_coarse:
        for place in range(size):
            left.rows[place] = start + place
        return size
    lower, upper = scratch.lower[:size], scratch.upper[:size]
    mark_open(lower, upper, task.wanted[start:], lists, query, left.marks)
    count = 0
    for word in range(TILE // 8):
        if left.mark_words[word]:
            for place in range(8 * word, 8 * word + 8):
                left.rows[count] = start + place
                count += left.marks[place]
    if count > MOST_LEFT:
        left.resuming[query] = tile + 1 + TILES_WITHOUT
    return count


@_uncounted
def _offer_rows(
    task: Task,
    prepared: tuple[Prepared, Prepared],
    query: int,
    count: int,
    scratch: Scratch,
    left: Left,
    lists: Lists,
) -> None:
    """With the bounds that their octets give."""
    rows, lower, upper = left.rows[:count], scratch.lower[:count], scratch.upper[:count]
    for term in range(task.n_terms):
        ask, codes = task.asking[term], task.codes[term]
        if len(codes.columns):
            for place, row in enumerate(rows):
                left.sums[place] = scratch.sums[term, query % ROWS, row % TILE]
                left.scales[place] = 1
        else:
            sum_octets(prepared[term], query, codes, rows, left.sums)
            for place, row in enumerate(rows):
                left.scales[place] = codes.scales[row]
        constants = prepared[term].constants[query]
        add_term(left.sums, left.scales, constants, ask.factor, ask.power, not term, lower, upper)
    for place, row in enumerate(rows):
        left.items[place], left.wanted[place] = task.items[row], task.wanted[row]
    offer(lower, upper, left.wanted, left.items, lists, query)
