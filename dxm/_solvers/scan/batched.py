"""One pass over some codes for many queries, which share each tile while it is in cache."""

import numpy as np

from dxm._solvers.jit import bare, kernel
from dxm._solvers.scan.bounds import add_term, form_of
from dxm._solvers.scan.codes import TILE
from dxm._solvers.scan.lists import GIVEN_UP, Lists, offer
from dxm._solvers.scan.products import interleave, sum_columns, sum_panels
from dxm._solvers.scan.task import Queries, ScanTask, Scratch, begin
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
    """The wide terms' sums must be there."""
    for term in range(task.n_terms):
        ask, codes, own = task.query_terms[term], task.codes[term], prepared[term]
        sums, scales = scratch.sums[term, query % ROWS], scratch.ones
        if len(codes.columns):
            sum_columns(own, query, ask.is_manhattan, codes, tile, sums)
        else:
            scales = codes.scales[tile * TILE :]
        form = form_of(own.constants[query], ask)
        add_term(form, sums, scales, not term, scratch.lower, scratch.upper)
