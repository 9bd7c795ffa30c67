"""One pass over some codes: for many queries together, or for a few that look at nibbles first."""

from typing import Any, NamedTuple

import numba
import numpy as np

from dxm._solvers.jit import INLINED, inlined, kernel
from dxm._solvers.lasso.fixed_point import ROWS
from dxm._solvers.scan.bounds import Asking, Prepared, add_term, prepare
from dxm._solvers.scan.codes import TILE, Codes
from dxm._solvers.scan.lists import GIVEN_UP, Lists, mark_open, offer
from dxm._solvers.scan.products import interleave, sum_columns, sum_nibbles, sum_octets, sum_panels

#: Where nibbles leave more items of a tile than this, the next few tiles go without them.
MOST_LEFT, TILES_WITHOUT = TILE // 2, 15
#: Open rows are scattered. When so many are fetched at once, the waits for memory overlap.
GATHERED = 64

# Counting the references to so many arrays would take as long as the bounds themselves.
_uncounted: Any = numba.njit(**INLINED | {"_nrt": False})


class Task(NamedTuple):
    """Some tiles of codes. A score of one term has it twice, so that one compiled kernel serves."""

    asking: tuple[Asking, Asking]
    codes: tuple[Codes, Codes]
    n_terms: int
    #: For each row of the codes: its item's number, and whether that may be a hit. An empty
    #: ``wanted`` stands for all, and saves reading it.
    items: np.ndarray
    wanted: np.ndarray
    first_tile: int
    stop_tile: int


class Scratch(NamedTuple):
    sums: np.ndarray
    #: By term, those that came with a tile's nibbles.
    scales: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    ones: np.ndarray
    everything: np.ndarray


@inlined
def _begin(task: Task) -> tuple[tuple[Prepared, Prepared], Scratch]:
    first = prepare(task.asking[0], task.codes[0])
    second = prepare(task.asking[1], task.codes[1]) if task.n_terms > 1 else first
    sums = np.zeros((2, ROWS, TILE), np.float32)
    lower, upper = np.empty(TILE, np.float32), np.empty(TILE, np.float32)
    scales, ones = np.zeros((2, TILE), np.float32), np.ones(TILE, np.float32)
    return (first, second), Scratch(sums, scales, lower, upper, ones, np.ones(TILE, np.bool_))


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
        elif is_coarse:
            scales, constants = scratch.scales[term], own.coarse_constants
        else:
            scales = codes.scales[tile * TILE :]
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
                    _bound_tile(task, prepared, query, tile, False, scratch)
                    offer(lower, upper, wanted, items, lists, query)


class Left(NamedTuple):
    """The rows that nibbles have left open so far, and by term their narrow sums."""

    rows: np.ndarray
    narrow_sums: np.ndarray
    #: Room for a tile's worth of each.
    marks: np.ndarray
    mark_words: np.ndarray
    items: np.ndarray
    wanted: np.ndarray
    sums: np.ndarray
    scales: np.ndarray


@kernel
def sweep_each(task: Task, lists: Lists) -> None:
    prepared, scratch = _begin(task)
    marks = np.zeros(TILE, np.uint8)
    left = Left(
        np.empty(GATHERED + TILE, np.int64),
        np.empty((2, GATHERED + TILE), np.float32),
        marks,
        marks.view(np.uint64),
        np.empty(TILE, np.int64),
        np.empty(TILE, np.bool_),
        np.empty(TILE, np.float32),
        np.empty(TILE, np.float32),
    )
    for query in range(len(lists.counts)):
        _for_one(task, prepared, query, scratch, left, lists)


@_uncounted
def _for_one(
    task: Task,
    prepared: tuple[Prepared, Prepared],
    query: int,
    scratch: Scratch,
    left: Left,
    lists: Lists,
) -> None:
    count: Any = np.int64(0)  # for a literal 0, Numba would compile the helpers twice
    next_coarse = task.first_tile
    for tile in range(task.first_tile, task.stop_tile):
        is_coarse = tile >= next_coarse
        _mark_tile(task, prepared, query, tile, is_coarse, scratch, left, lists)
        before, count = count, _add_marked(query, tile, count, scratch, left)
        if is_coarse and count - before > MOST_LEFT:
            next_coarse = tile + 1 + TILES_WITHOUT
        if count >= GATHERED or tile + 1 == task.stop_tile:
            for start in range(0, count, TILE):
                if lists.counts[query] == GIVEN_UP:
                    return
                stop = min(start + TILE, count)
                _offer_rows(task, prepared, query, start, stop, scratch, left, lists)
            count = 0


@_uncounted
def _mark_tile(
    task: Task,
    prepared: tuple[Prepared, Prepared],
    query: int,
    tile: int,
    is_coarse: bool,
    scratch: Scratch,
    left: Left,
    lists: Lists,
) -> None:
    """Mark the rows that nibbles can't rule out, or without nibbles all."""
    size = min(TILE, len(task.items) - tile * TILE)
    for term in range(task.n_terms):
        if is_coarse and len(task.codes[term].octets):
            sums = scratch.sums[term, query % ROWS]
            sum_nibbles(prepared[term], query, task.codes[term], tile, sums, scratch.scales[term])
    _bound_tile(task, prepared, query, tile, True, scratch)  # which also sums the narrow terms
    if is_coarse:
        lower, upper = scratch.lower[:size], scratch.upper[:size]
        wanted = task.wanted[tile * TILE :] if len(task.wanted) else scratch.everything
        mark_open(lower, upper, wanted, lists, query, left.marks)
    else:
        for place in range(TILE):
            left.marks[place] = place < size


@_uncounted
def _add_marked(query: int, tile: int, count: int, scratch: Scratch, left: Left) -> int:
    """Add them to the ``count`` rows that are left, and return the new count."""
    for word in range(TILE // 8):
        if left.mark_words[word]:
            for place in range(8 * word, 8 * word + 8):
                left.rows[count] = tile * TILE + place
                for term in range(2):
                    left.narrow_sums[term, count] = scratch.sums[term, query % ROWS, place]
                count += left.marks[place]
    return count


@_uncounted
def _offer_rows(
    task: Task,
    prepared: tuple[Prepared, Prepared],
    query: int,
    start: int,
    stop: int,
    scratch: Scratch,
    left: Left,
    lists: Lists,
) -> None:
    """Up to a tile of the rows that are left, with the bounds that their octets give."""
    rows = left.rows[start:stop]
    lower, upper = scratch.lower[: len(rows)], scratch.upper[: len(rows)]
    for term in range(task.n_terms):
        ask, codes = task.asking[term], task.codes[term]
        sums, scales = left.narrow_sums[term, start:], scratch.ones
        if len(codes.octets):
            sums, scales = left.sums, left.scales
            sum_octets(prepared[term], query, codes, rows, sums)
            for place, row in enumerate(rows):
                scales[place] = codes.scales[row]
        constants = prepared[term].constants[query]
        add_term(sums, scales, constants, ask.factor, ask.power, not term, lower, upper)
    for place, row in enumerate(rows):
        left.items[place] = task.items[row]
        left.wanted[place] = not len(task.wanted) or task.wanted[row]
    offer(lower, upper, left.wanted, left.items, lists, query)
