"""The batched working-set solver for l1 problems over a dictionary of any size.

One matrix product shortlists atoms for a whole batch of residuals; each sample is then solved
exactly over its shortlist. This repeats for the samples whose duality gap is still open.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dxm._solvers.lasso import rounds
from dxm._solvers.lasso.active_set import Problem
from dxm._solvers.lasso.rounds import CERTIFIED, OPEN, OUT_OF_REACH, STALLED, Batch
from dxm._solvers.lasso.screening import Dictionary, Precision, row_lengths
from dxm._solvers.lasso.shortlists import Shortlists
from dxm._solvers.lasso.workspace import Workspace, new_workspace

BATCH_ROWS = 1024
BATCH_VALUES = 1 << 23  # bounds a batch of very wide samples
# A dictionary that stays in cache needs no long batches, and short ones leave more room for roots.
CACHED_VALUES = 1 << 20
CACHED_BATCH_ROWS = 384
ROOT_VALUES = 6 << 20
MAX_ROUNDS = 200
# A longer shortlist saves products, which pays only where they are dear.
SHORTEST_LIST = 96
LONGEST_LIST = 256
ATOMS_A_PLACE = 128
PLACES_A_NONZERO = 2
NEAR = 0.75  # atoms below this share of the level are not worth a place on a shortlist
BLUR = 0.2  # the share of the level that a product's error may reach
# Rounds on every 32nd and 8th atom cost little, and bring the residual close enough to its end
# that the first full product finds most of the support.
WARM_UP_STRIDES = (32, 8)
WARM_UP_ATOMS = 2000
# Float32 can find a support if its products neither overflow nor drown the level.
ROUGH_RANGE = 1e6
ROUGH_LEVEL = 3e-4


class Solution(NamedTuple):
    """Codes, and the rows that they don't fully answer."""

    codes: sparse.csr_array
    uncertified: np.ndarray  # the duality gap stayed open
    out_of_reach: np.ndarray  # no code meets epsilon; this is the least-squares limit


def penalised(penalty: float, ridge: float = 0.0, positive: bool = False) -> Problem:
    """½‖y − xD‖² + penalty·‖x‖₁ + ½·ridge·‖x‖²."""
    return Problem(float(penalty), 0.0, float(ridge), bool(positive), False)


def constrained(epsilon: float, positive: bool = False) -> Problem:
    """‖x‖₁ subject to ‖y − xD‖ ≤ epsilon."""
    return Problem(0.0, float(epsilon), 0.0, bool(positive), True)


def solve(
    samples: np.ndarray | sparse.csr_array,
    dictionary: Dictionary,
    problem: Problem,
    *,
    barred: np.ndarray | None = None,
    neighbours: int | None = None,
) -> Solution:
    """Code each row of ``samples``, and certify it against every atom that it may use.

    Row i may not use the atoms ``barred[i]``. With ``neighbours``, a penalised problem is solved
    over that many of each row's most correlated atoms, and one more for each column of ``barred``.
    """
    codes = []
    states = []
    for batch in _batches(samples, dictionary, problem, barred):
        if neighbours is None:
            batch = _solve_over_all(batch, dictionary, problem)
        else:
            batch = _solve_over_neighbours(batch, dictionary, problem, neighbours)
        used = np.arange(batch.ids.shape[1]) < batch.sizes[:, None]
        indptr = np.append(0, np.cumsum(batch.sizes))
        arrays = (batch.values[used], batch.ids[used].astype(np.int32), indptr)
        codes.append(sparse.csr_array(arrays, shape=(len(used), dictionary.n_atoms)))
        states.append(batch.states)
    matrix = sparse.vstack(codes, format="csr")
    matrix.sort_indices()
    state = np.concatenate(states)
    return Solution(matrix, uncertified=state < CERTIFIED, out_of_reach=state == OUT_OF_REACH)


def dense_blocks(samples: np.ndarray | sparse.csr_array, most_rows: int = BATCH_ROWS) -> Iterator[tuple[slice, np.ndarray]]:
    """At least one block of rows, each a copy in float64."""
    step = int(np.clip(BATCH_VALUES // samples.shape[1], 1, most_rows))
    for start in range(0, max(samples.shape[0], 1), step):
        block = slice(start, start + step)
        part = samples[block]
        rows = part if isinstance(part, np.ndarray) else part.toarray()
        yield block, np.array(rows, float, order="C")


def _batches(
    samples: np.ndarray | sparse.csr_array,
    dictionary: Dictionary,
    problem: Problem,
    barred: np.ndarray | None,
) -> Iterator[Batch]:
    if barred is None:
        barred = np.empty((samples.shape[0], 0), int)
    may_be_rough = dictionary.fastest < Precision.SINGLE and _fits_float32(dictionary.longest)
    is_cached = dictionary.n_atoms * dictionary.n_features <= CACHED_VALUES
    most_rows = CACHED_BATCH_ROWS if is_cached and may_be_rough else BATCH_ROWS
    root_room = ROOT_VALUES // most_rows if may_be_rough else 0
    for block, rows in dense_blocks(samples, most_rows):
        n, lengths = len(rows), row_lengths(rows)
        yield Batch(
            samples=rows,
            residuals=rows.copy(),
            ids=np.empty((n, 0), np.uint32),
            values=np.empty((n, 0)),
            sizes=np.zeros(n, np.int64),
            levels=np.full(n, np.inf if problem.constrained else problem.penalty),
            states=np.where(lengths <= problem.epsilon, CERTIFIED, OPEN),
            bounds=np.zeros(n),
            are_rough=may_be_rough & _fits_float32(lengths),
            roots=np.empty((n, root_room), np.float32),
            have_roots=np.zeros(n, bool),
            barred=np.array(barred[block], int, order="C"),
        )


def _fits_float32(lengths: float | np.ndarray) -> bool | np.ndarray:
    return (lengths > 1 / ROUGH_RANGE) & (lengths < ROUGH_RANGE)


def _workspace(batch: Batch, dictionary: Dictionary, rough: bool) -> Workspace:
    return new_workspace(batch.ids.shape[1], dictionary.n_atoms, dictionary.n_features, rough=rough)


def _advance(
    batch: Batch,
    dictionary: Dictionary,
    problem: Problem,
    rows: np.ndarray,
    lists: Shortlists,
    scope: int,
) -> Batch:
    """One round, in float32 for the rows that allow it, and else or then in float64."""
    missing = (batch.sizes[rows] + lists.counts).max(initial=0) + 1 - batch.ids.shape[1]
    if missing > 0:
        padding = ((0, 0), (0, missing + SHORTEST_LIST))
        batch = batch._replace(ids=np.pad(batch.ids, padding), values=np.pad(batch.values, padding))
    for rough in (True, False):
        if (batch.are_rough[rows] == rough).any():
            work = _workspace(batch, dictionary, rough)
            rounds.advance(dictionary.source(rough), problem, batch, rows, lists, scope, work)
    return batch


def _solve_over_all(batch: Batch, dictionary: Dictionary, problem: Problem) -> Batch:
    warm_up = []
    if not dictionary.is_sparse:
        warm_up = [s for s in WARM_UP_STRIDES if dictionary.n_atoms >= s * WARM_UP_ATOMS]
    places = int(np.clip(dictionary.n_atoms // ATOMS_A_PLACE, SHORTEST_LIST, LONGEST_LIST))
    precisions = np.full(len(batch.samples), dictionary.fastest)
    sample_lengths = row_lengths(batch.samples)
    for number, stride in enumerate(warm_up + [1] * MAX_ROUNDS):
        if not (batch.states == OPEN).any():
            break
        batch.are_rough[batch.levels < ROUGH_LEVEL * dictionary.longest * sample_lengths] = False
        lengths = row_lengths(batch.residuals)
        is_final = (batch.levels <= problem.penalty) | (lengths <= 1.001 * problem.epsilon)
        is_final &= batch.sizes > 0
        for coarse in list(Precision)[:-1]:
            blurred = dictionary.product_error(coarse) * lengths > BLUR * batch.levels
            precisions[blurred & (precisions == coarse)] += 1
        batch.are_rough[precisions == Precision.DOUBLE] = False
        for precision in reversed(Precision):
            rows = np.flatnonzero((batch.states == OPEN) & (precisions == precision))
            if not len(rows):
                continue
            levels, sizes = batch.levels[rows], batch.sizes[rows]
            lists = dictionary.shortlist(
                batch.residuals[rows],
                np.where(levels < np.inf, NEAR * levels, 0.0),
                sizes + np.maximum(places // 2 if number == 0 else places, PLACES_A_NONZERO * sizes),
                positive=problem.positive,
                precision=precision,
                stride=stride,
                levels=np.where(is_final[rows], levels, 0.0),
            )
            scope = rounds.ALL_ATOMS if stride == 1 else rounds.SOME_ATOMS
            batch = _advance(batch, dictionary, problem, rows, lists, scope)
            if precision != Precision.DOUBLE:
                # Near ties hide within the products' error, so such a row gets finer ones.
                stalled = rows[batch.states[rows] == STALLED]
                batch.states[stalled] = OPEN
                precisions[stalled] += 1
    if problem.constrained:
        is_exact_fit = problem.epsilon < rounds.EXACT_FIT * sample_lengths
        _finish(batch, dictionary, problem, is_exact_fit)
    return batch


def _finish(
    batch: Batch, dictionary: Dictionary, problem: Problem, is_exact_fit: np.ndarray
) -> None:
    is_unfinished = (batch.states == OUT_OF_REACH) | ((batch.states == CERTIFIED) & is_exact_fit)
    if is_unfinished.any():
        rows, work = np.flatnonzero(is_unfinished), _workspace(batch, dictionary, False)
        rounds.finish_by_least_squares(dictionary.source(False), problem, batch, rows, work)


def _solve_over_neighbours(
    batch: Batch, dictionary: Dictionary, problem: Problem, neighbours: int
) -> Batch:
    rows = np.flatnonzero(batch.states == OPEN)
    neighbours += min(batch.barred.shape[1], neighbours)  # barred atoms may take places
    keep = min(neighbours, dictionary.n_atoms)
    # Bytes seldom tell the last neighbour from the next atom.
    for precision in list(Precision)[max(dictionary.fastest, Precision.WORD) :]:
        if not len(rows):
            break
        lists = dictionary.nearest(
            batch.samples[rows], keep, positive=problem.positive, precision=precision
        )
        whole = (lists.counts == keep) | (precision == Precision.DOUBLE)
        lists = Shortlists(*(part[whole] for part in lists))
        batch = _advance(batch, dictionary, problem, rows[whole], lists, rounds.ONLY_THESE)
        rows = rows[~whole]
    return batch
