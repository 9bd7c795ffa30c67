"""The batched working-set solver for l1 problems over a dictionary of any size.

One matrix product shortlists atoms for a whole batch of residuals; each sample is then solved
exactly over its shortlist. This repeats for the samples whose duality gap is still open.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dxm._solvers.lasso.active_set import Problem
from dxm._solvers.lasso.rounds import CERTIFIED, OPEN, OUT_OF_REACH, STALLED, Batch, Scale, advance
from dxm._solvers.lasso.screening import Dictionary, Precision, Shortlists

BATCH_ROWS = 1024
BATCH_VALUES = 1 << 23  # bounds a batch of very wide samples
MAX_ROUNDS = 200
# A longer shortlist saves products, which pays only where they are dear.
SHORTEST_LIST = 96
LONGEST_LIST = 256
ATOMS_A_PLACE = 128
NEAR = 0.75  # atoms below this share of the level are not worth a place on a shortlist
BLUR = 0.05  # the share of the level that a product's error may reach
# Rounds on every 32nd and 8th atom cost little, and bring the residual close enough to its end
# that the first full product finds most of the support.
WARM_UP_STRIDES = (32, 8)
WARM_UP_ATOMS = 2000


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
    scale = Scale(dictionary.norms, dictionary.shortest, dictionary.longest)
    codes = []
    states = []
    for batch in _batches(samples, problem, barred):
        if neighbours is None:
            batch = _solve_over_all(batch, dictionary, scale, problem)
        else:
            batch = _solve_over_neighbours(batch, dictionary, scale, problem, neighbours)
        used = np.arange(batch.ids.shape[1]) < batch.sizes[:, None]
        indptr = np.append(0, np.cumsum(batch.sizes))
        arrays = (batch.values[used], batch.ids[used], indptr)
        codes.append(sparse.csr_array(arrays, shape=(len(used), dictionary.n_atoms)))
        states.append(batch.states)
    matrix = sparse.vstack(codes, format="csr")
    matrix.sort_indices()
    state = np.concatenate(states)
    return Solution(matrix, uncertified=state < CERTIFIED, out_of_reach=state == OUT_OF_REACH)


def _batches(
    samples: np.ndarray | sparse.csr_array, problem: Problem, barred: np.ndarray | None
) -> Iterator[Batch]:
    if barred is None:
        barred = np.empty((samples.shape[0], 0), int)
    step = int(np.clip(BATCH_VALUES // samples.shape[1], 1, BATCH_ROWS))
    for start in range(0, max(samples.shape[0], 1), step):
        part = samples[start : start + step]
        if not isinstance(part, np.ndarray):
            part = part.toarray()
        rows = np.array(part, float, order="C")
        n = len(rows)
        yield Batch(
            samples=rows,
            residuals=rows.copy(),
            ids=np.empty((n, 0), np.int32),
            values=np.empty((n, 0)),
            sizes=np.zeros(n, np.int64),
            levels=np.full(n, np.inf if problem.constrained else problem.penalty),
            states=np.where(_lengths(rows) <= problem.epsilon, CERTIFIED, OPEN),
            barred=np.array(barred[start : start + n], int, order="C"),
        )


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _with_room(batch: Batch, extra: int) -> Batch:
    missing = batch.sizes.max(initial=0) + extra - batch.ids.shape[1]
    if missing <= 0:
        return batch
    padding = ((0, 0), (0, missing + SHORTEST_LIST))
    return batch._replace(ids=np.pad(batch.ids, padding), values=np.pad(batch.values, padding))


def _solve_over_all(batch: Batch, dictionary: Dictionary, scale: Scale, problem: Problem) -> Batch:
    warm_up = []
    if not dictionary.is_sparse:
        warm_up = [s for s in WARM_UP_STRIDES if dictionary.n_atoms >= s * WARM_UP_ATOMS]
    strides = warm_up + [1] * MAX_ROUNDS
    places = int(np.clip(dictionary.n_atoms // ATOMS_A_PLACE, SHORTEST_LIST, LONGEST_LIST))
    precisions = np.full(len(batch.samples), dictionary.fastest)
    for number, stride in enumerate(strides):
        if not (batch.states == OPEN).any():
            break
        lengths = _lengths(batch.residuals)
        for coarse in (Precision.FIXED, Precision.SINGLE):
            blurred = dictionary.product_error(coarse) * lengths > BLUR * batch.levels
            precisions[blurred & (precisions == coarse)] += 1
        for precision in reversed(Precision):
            rows = np.flatnonzero((batch.states == OPEN) & (precisions == precision))
            if not len(rows):
                continue
            new_places = places // 2 if number == 0 else places
            keep = new_places + int(batch.sizes[rows].mean())
            levels = batch.levels[rows]
            lists = dictionary.shortlist(
                batch.residuals[rows],
                np.where(levels < np.inf, NEAR * levels, 0.0),
                keep,
                positive=problem.positive,
                precision=precision,
                stride=stride,
            )
            if stride > 1:  # of the atoms passed over, only their length is known
                lists.thresholds[:] = lengths[rows] * dictionary.longest
            batch = _with_room(batch, keep)
            advance(dictionary.atoms, scale, problem, batch, rows, lists, False)
            if stride > 1 or precision != Precision.DOUBLE:
                # Near ties hide within the products' error, so such a row gets finer ones.
                stalled = rows[batch.states[rows] == STALLED]
                batch.states[stalled] = OPEN
                if stride == 1:
                    precisions[stalled] += 1
    return batch


def _solve_over_neighbours(
    batch: Batch, dictionary: Dictionary, scale: Scale, problem: Problem, neighbours: int
) -> Batch:
    rows = np.flatnonzero(batch.states == OPEN)
    neighbours += min(batch.barred.shape[1], neighbours)  # barred atoms may take places
    keep = min(neighbours, dictionary.n_atoms)
    batch = _with_room(batch, keep)
    for precision in list(Precision)[dictionary.fastest :]:
        if not len(rows):
            break
        lists = dictionary.nearest(
            batch.samples[rows], keep, positive=problem.positive, precision=precision
        )
        whole = (lists.counts == keep) | (precision == Precision.DOUBLE)
        lists = Shortlists(*(part[whole] for part in lists))
        advance(dictionary.atoms, scale, problem, batch, rows[whole], lists, True)
        rows = rows[~whole]
    return batch
