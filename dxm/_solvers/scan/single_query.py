"""A scan for one query at a time. The int4 codes rule most rows out, and the int8 ones the rest.

The pass is as fast as memory only while it reads without a pause. So each panel is judged as soon
as it is multiplied, and the processor fetches the next ones meanwhile.
"""

from typing import Any, NamedTuple

import numpy as np

from dxm._solvers.jit import bare, kernel
from dxm._solvers.scan.bounds import add_term, form_of, interval
from dxm._solvers.scan.codes import TILE
from dxm._solvers.scan.int4 import PANEL
from dxm._solvers.scan.products import (
    prefetch_int8,
    scale_of,
    sum_columns,
    sum_int4,
    sum_int8,
)
from dxm._solvers.scan.task import (
    GIVEN_UP,
    HIGH_FROM,
    LOW_TO,
    Lists,
    Queries,
    ScanTask,
    Scratch,
    begin,
    offer,
    threshold_of,
)
from dxm._solvers.simd.operations import lowest_bit, parts, start_of

#: Where int4 codes leave more items of a tile than this, the next few tiles go without them.
MOST_LEFT, TILES_WITHOUT = TILE // 2, 15
#: Open rows are scattered. They are asked for as they are found, and read when there are so many.
GATHERED = 64


class Left(NamedTuple):
    """The rows that int4 codes have left open so far, and their sums for a narrow term."""

    rows: np.ndarray
    narrow_sums: np.ndarray
    #: Space for a tile's worth of each.
    items: np.ndarray
    wanted: np.ndarray
    sums: np.ndarray
    scales: np.ndarray


@kernel
def sweep_each(task: ScanTask, lists: Lists) -> None:
    """At least one of the task's terms is wide."""
    prepared, scratch = begin(task)
    left = Left(
        np.empty(GATHERED + TILE, np.int64),
        np.empty(GATHERED + TILE, np.float32),
        np.empty(TILE, np.int64),
        np.empty(TILE, np.bool_),
        np.empty(TILE, np.float32),
        np.empty(TILE, np.float32),
    )
    for query in range(len(lists.counts)):
        _sweep(task, prepared, query, scratch, left, lists)


@bare
def _sweep(
    task: ScanTask, prepared: Queries, query: int, scratch: Scratch, left: Left, lists: Lists
) -> None:
    count: Any = np.int64(0)  # for a literal 0, Numba would compile the helpers twice
    next_coarse = task.first_tile
    wide = 0 if len(task.codes[0].int8_codes) else 1
    for tile in range(task.first_tile, task.stop_tile):
        before = count
        if task.n_terms > 1:
            _bound_term(task, prepared, query, tile, 1 - wide, scratch, left)
        if tile >= next_coarse:
            count = _add_open(task, prepared, query, tile, wide, count, scratch, left, lists)
            if count - before > MOST_LEFT:
                next_coarse = tile + 1 + TILES_WITHOUT
        else:
            for row in range(tile * TILE, min((tile + 1) * TILE, len(task.items))):
                left.rows[count] = row
                count += 1
        for place in range(before, count):
            left.narrow_sums[place] = scratch.sums[0, 0, left.rows[place] % TILE]
        if count >= GATHERED or tile + 1 == task.stop_tile:
            for start in range(0, count, TILE):
                if lists.counts[query] == GIVEN_UP:
                    return
                stop = min(start + TILE, count)
                _offer_rows(task, prepared, query, start, stop, scratch, left, lists)
            count = 0


@bare
def _bound_term(
    task: ScanTask,
    prepared: Queries,
    query: int,
    tile: int,
    term: int,
    scratch: Scratch,
    left: Left,
) -> None:
    """Put one term's bounds and sums for a tile into the scratch."""
    ask, codes, own = task.query_terms[term], task.codes[term], prepared[term]
    sums, scales, constants = scratch.sums[0, 0], scratch.ones, own.constants
    if len(codes.columns):
        sum_columns(own, query, ask.is_manhattan, codes, tile, sums)
    else:
        scales, constants = left.scales, own.coarse_constants
        for start in range(0, TILE, PANEL):
            sum_int4(own, query, codes, tile * TILE + start, sums[start:], scales[start:])
    add_term(form_of(constants[query], ask), sums, scales, True, scratch.lower, scratch.upper)


@bare
def _add_open(
    task: ScanTask,
    prepared: Queries,
    query: int,
    tile: int,
    wide: int,
    count: int,
    scratch: Scratch,
    left: Left,
    lists: Lists,
) -> int:
    """Add a tile's rows that may be hits, or have the lowest or the highest score.

    The scratch has the bounds of the other term, if there is one. Returns the new count.
    """
    codes, own = task.codes[wide], prepared[wide]
    form = form_of(own.coarse_constants[query], task.query_terms[wide])
    threshold = threshold_of(lists, query)
    lowest, highest = lists.extremes[query, LOW_TO], lists.extremes[query, HIGH_FROM]
    for start in range(0, TILE, PANEL):
        first = tile * TILE + start
        sum_int4(own, query, codes, first, left.sums, left.scales)
        others_lower, others_upper = scratch.lower[start:], scratch.upper[start:]
        are_between = are_beaten = 0
        for part in parts(left.sums, PANEL):
            lower, upper = interval(form, left.sums[part], left.scales[part])
            if task.n_terms > 1:
                lower += others_lower[part]
                upper += others_upper[part]
            are_between |= ((lower > lowest) & (highest > upper)) << start_of(part)
            are_beaten |= (threshold > upper) << start_of(part)
        are_open = ~(are_between & are_beaten) & ((1 << PANEL) - 1)
        while are_open:
            place = lowest_bit(are_open)
            are_open &= are_open - 1
            row = first + place
            if row >= len(task.items):
                break
            may_be_extreme = not (are_between >> place) & 1
            if may_be_extreme or _is_wanted(task, row):
                left.rows[count] = row
                count += 1
                _prefetch_row(task, row)
    return count


@bare
def _is_wanted(task: ScanTask, row: int) -> bool:
    return not len(task.wanted) or task.wanted[row]


@bare
def _prefetch_row(task: ScanTask, row: int) -> None:
    for term in range(task.n_terms):
        if len(task.codes[term].int8_codes):
            prefetch_int8(task.codes[term], row)


@bare
def _offer_rows(
    task: ScanTask,
    prepared: Queries,
    query: int,
    start: int,
    stop: int,
    scratch: Scratch,
    left: Left,
    lists: Lists,
) -> None:
    """Up to a tile of the rows that are left, with the bounds that their int8 codes give."""
    rows = left.rows[start:stop]
    lower, upper = scratch.lower[: len(rows)], scratch.upper[: len(rows)]
    for term in range(task.n_terms):
        ask, codes = task.query_terms[term], task.codes[term]
        sums, scales = left.narrow_sums[start:], scratch.ones
        if len(codes.int8_codes):
            sums, scales = left.sums, left.scales
            sum_int8(prepared[term], query, codes, rows, sums)
            for place, row in enumerate(rows):
                scales[place] = scale_of(codes, row)
        form = form_of(prepared[term].constants[query], ask)
        add_term(form, sums, scales, not term, lower, upper)
    threshold = threshold_of(lists, query)
    for place, row in enumerate(rows):
        left.wanted[place] = upper[place] >= threshold and _is_wanted(task, row)
        if left.wanted[place]:  # few are, and each read is a wait for memory
            left.items[place] = task.items[row]
    offer(lower, upper, left.wanted, left.items, lists, query)
