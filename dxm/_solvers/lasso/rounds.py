"""One round of the working-set method: solve each sample over its shortlist, then judge it."""

from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import bare, bare_kernel
from dxm._solvers.lasso import certificate, pool
from dxm._solvers.lasso.active_set import Goal, Problem, pull
from dxm._solvers.lasso.atoms import dot
from dxm._solvers.lasso.certificate import TOLERANCE
from dxm._solvers.lasso.pool import ROUNDING, Source
from dxm._solvers.lasso.shortlists import Shortlists
from dxm._solvers.lasso.workspace import Workspace

OPEN, STALLED, CERTIFIED, OUT_OF_REACH = range(4)

# A round lowers the level by at most this factor: further down, its pool is the wrong one.
CONTINUATION = 0.3
FIRST_LEAP = 0.1  # but from a zero code, a penalty within this factor is cheap to reach at once
# Eq. 6 is solved to this residual, relative to the sample, and finished by least squares.
EXACT_FIT = 1e-8
#: What the shortlists were drawn from.
SOME_ATOMS, ALL_ATOMS, ONLY_THESE = range(3)


class Batch(NamedTuple):
    """The samples of a batch and their codes so far, a row each."""

    samples: np.ndarray
    residuals: np.ndarray
    ids: np.ndarray
    values: np.ndarray
    sizes: np.ndarray
    levels: np.ndarray
    states: np.ndarray
    bounds: np.ndarray  # below the l1 norm of any code that meets ε
    are_rough: np.ndarray  # whether float32 will do to find the support
    barred: np.ndarray  # for each row, the atoms that it may not use, filled up with -1


@bare
def _mark(batch: Batch, row: int, value: bool, marks: np.ndarray) -> None:
    for place in range(batch.sizes[row]):
        marks[batch.ids[row, place]] = value
    for atom in batch.barred[row]:
        if atom >= 0:
            marks[atom] = value


@bare
def _load(batch: Batch, row: int, shortlist: np.ndarray, work: Workspace) -> int:
    """Pool a row's support and its shortlist, and return their number."""
    n_places = batch.sizes[row]
    for place in range(n_places):
        work.pool[place], work.code[place] = batch.ids[row, place], batch.values[row, place]
        work.sign[place] = np.copysign(1.0, work.code[place])
    _mark(batch, row, True, work.is_pooled)
    for atom in shortlist:
        work.pool[n_places] = atom
        n_places += not work.is_pooled[atom]
    _mark(batch, row, False, work.is_pooled)
    return n_places


@bare
def _save(batch: Batch, row: int, size: int, work: Workspace) -> None:
    kept = 0
    for place in range(size):
        batch.ids[row, kept], batch.values[row, kept] = work.pool[place], work.code[place]
        kept += work.code[place] != 0.0
    batch.sizes[row] = kept
    for f in range(len(work.residual)):
        batch.residuals[row, f] = work.residual[f]


@bare
def _length(vector: np.ndarray) -> float:
    return np.sqrt(dot(vector, vector, len(vector)))


@bare
def _strongest_pull(
    source: Source, n_places: int, noise: float, positive: bool, work: Workspace
) -> float:
    """The largest correlation in the pool, beyond rounding error."""
    strongest = 0.0
    for place in range(n_places):
        error = noise * source.norms[work.pool[place]]
        strongest = max(strongest, pull(work.correlation[place], positive) - error)
    return strongest


@bare
def _advance_row(
    source: Source,
    problem: Problem,
    batch: Batch,
    row: int,
    n_places: int,
    threshold: float,
    scope: int,
    work: Workspace,
) -> None:
    sample, screened = batch.samples[row], batch.residuals[row]
    size, level = batch.sizes[row], batch.levels[row]
    length, misfit = _length(sample), _length(screened)
    lowest, epsilon = problem.penalty, 0.0
    if problem.constrained:
        # Below this level correlations are rounding error: the residual can't be lowered.
        lowest = source.shortest * max(1e-10 * misfit, 1e-13 * length)
        epsilon = max(problem.epsilon, EXACT_FIT * length)
    allowed_misfit = epsilon * (1 + 1e-6)

    pool.price_roughly(source, sample, size, n_places, problem.ridge, work)
    strongest = _strongest_pull(source, n_places, ROUNDING * length, problem.positive, work)
    direct = scope == ONLY_THESE or lowest == 0 or (size == 0 and lowest >= FIRST_LEAP * strongest)
    floor = lowest if direct else max(lowest, CONTINUATION * strongest)
    goal = Goal(floor, epsilon, problem.ridge, problem.positive)
    is_final = level <= lowest * 1.001 or misfit <= allowed_misfit
    refined_below = 0.0 if scope == SOME_ATOMS else lowest * 1.001
    size, level, has_moved, is_optimal, is_exact = pool.minimise(
        source, sample, size, n_places, level, is_final, refined_below, goal, work
    )
    if work.is_rough and not is_optimal:
        batch.are_rough[row] = False
        return

    state = OPEN
    if is_exact and scope != SOME_ATOMS:
        residual, code = work.residual, work.code[:size]
        strongest = _strongest_pull(source, n_places, ROUNDING * length, problem.positive, work)
        if work.is_rough:  # correlations that stayed rough are only known to be below the level
            strongest = max(strongest, level)
        if scope == ALL_ATOMS:
            outside = certificate.outside_bound(threshold, screened, residual, source.longest)
            strongest = max(strongest, outside)
        state = OPEN if has_moved else STALLED
        bound = certificate.least_l1_norm(sample, residual, problem.epsilon, strongest)
        if problem.constrained and _length(residual) <= allowed_misfit:
            if bound >= (1 - TOLERANCE / 2) * certificate.l1_norm(code):
                state = CERTIFIED
        elif level <= lowest * 1.001:
            gap = certificate.penalised_gap(
                sample, residual, code, level, problem.ridge, strongest, len(source.norms)
            )
            if gap <= TOLERANCE:
                state = OUT_OF_REACH if problem.constrained else CERTIFIED
        batch.bounds[row] = bound
    batch.levels[row], batch.states[row] = level, state
    _save(batch, row, size, work)


@bare_kernel
def advance(
    source: Source,
    problem: Problem,
    batch: Batch,
    rows: np.ndarray,
    lists: Shortlists,
    scope: int,
    work: Workspace,
) -> None:
    """Improve the codes of ``rows`` over their shortlists, and set their states.

    A workspace takes the rows of its own kind. A row on which float32 fails is left as it was, and
    is no longer rough.
    """
    for i, row in enumerate(rows):
        if batch.are_rough[row] == work.is_rough:
            n_places = _load(batch, row, lists.ids[i][: lists.counts[i]], work)
            _advance_row(source, problem, batch, row, n_places, lists.thresholds[i], scope, work)


@bare_kernel
def finish_by_least_squares(
    source: Source, problem: Problem, batch: Batch, rows: np.ndarray, work: Workspace
) -> None:
    """Let the level fall to zero on the supports of ``rows``, or until ε is met."""
    goal = Goal(0.0, problem.epsilon, 0.0, problem.positive)
    for row in rows:
        size = _load(batch, row, work.ids[:0], work)
        pool.price_roughly(source, batch.samples[row], size, size, 0.0, work)
        pool.factorise(source, size, 0.0, work)
        size, _, _ = pool.make_pass(source, size, size, 0.0, 0.0, 0.0, goal, work)
        has_grown = batch.bounds[row] < (1 - TOLERANCE) * certificate.l1_norm(work.code[:size])
        if batch.states[row] == CERTIFIED and has_grown:
            batch.states[row] = STALLED
        _save(batch, row, size, work)
