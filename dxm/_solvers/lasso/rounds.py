"""One round of the working-set method: solve each sample over its shortlist, and certify it.

The certificate is the duality gap: a proof of how far a code can be from the optimum.
"""

from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import bare, bare_kernel
from dxm._solvers.lasso import pool
from dxm._solvers.lasso.active_set import Goal, Problem, usable_correlation
from dxm._solvers.lasso.atoms import dot
from dxm._solvers.lasso.batch import (
    CERTIFIED,
    OPEN,
    OUT_OF_REACH,
    STALLED,
    Batch,
    load,
    save,
    save_root,
)
from dxm._solvers.lasso.pool import FLOAT32_SLACK, ROUNDING, RoundState
from dxm._solvers.lasso.pricing import AtomSource, price_support
from dxm._solvers.lasso.shortlists import Shortlists
from dxm._solvers.lasso.workspace import Workspace
from dxm._solvers.simd.operations import parts, total

TOLERANCE = 1e-5  # the relative gap that certifies a code


@bare
def outside_bound(
    threshold: float, screened: np.ndarray, residual: np.ndarray, longest: float
) -> float:
    """Bound the correlation of ``residual`` with atoms that ``screened`` left under ``threshold``.

    A code that moved little since the last product needs no further one.
    """
    n = len(residual)
    length = dot(screened, screened, n)
    scale = max(dot(residual, screened, n), 0.0) / length if length else 0.0
    drift = 0.0
    for part in parts(residual, n):
        difference = residual[part] - scale * screened[part]
        drift += difference * difference
    return scale * threshold + np.sqrt(total(drift)) * longest


@bare
def l1_norm(code: np.ndarray) -> float:
    sums = 0.0
    for part in parts(code, len(code)):
        sums += abs(code[part])
    return total(sums)


@bare
def penalised_gap(
    sample: np.ndarray,
    residual: np.ndarray,
    code: np.ndarray,
    penalty: float,
    ridge: float,
    strongest: float,
    n_atoms: int,
) -> float:
    """The relative gap of the penalised form, given the strongest correlation of any atom."""
    n = len(sample)
    squares = dot(residual, residual, n) + ridge * dot(code, code, len(code))
    primal = 0.5 * squares + penalty * l1_norm(code)
    if primal == 0.0:
        return 0.0
    alignment = dot(residual, sample, n)
    scale = penalty / strongest if strongest > penalty else 1.0
    dual = scale * alignment - 0.5 * scale**2 * squares
    if ridge:
        # The ridge admits the residual unscaled, which is what certifies a penalty near zero.
        excess = max(strongest - penalty, 0.0)
        spill = excess * l1_norm(code) + n_atoms * excess**2 / (2 * ridge)
        dual = max(dual, alignment - 0.5 * squares - spill)
    return (primal - dual) / primal


@bare
def least_l1_norm(
    sample: np.ndarray, residual: np.ndarray, epsilon: float, strongest: float
) -> float:
    """A lower bound on the l1 norm of any code within ``epsilon`` of the sample."""
    n = len(sample)
    if strongest <= 0.0:
        return 0.0
    return (dot(residual, sample, n) - epsilon * np.sqrt(dot(residual, residual, n))) / strongest


# A round lowers the level by at most this factor: further down, its pool is the wrong one.
CONTINUATION = 0.3
FIRST_LEAP = 0.1  # but from a zero code, a penalty within this factor is cheap to reach at once
INTERIM_SLACK = 0.15  # a round that can't be the last leaves atoms out that violate by less
# An exact fit (ε = 0) is solved to this relative residual, and finished by least squares.
EXACT_FIT = 1e-8
MISFIT_SLACK = 1e-6  # the share by which a residual may exceed ε
SAME_LEVEL = 1.001
#: What the shortlists were drawn from.
SOME_ATOMS, ALL_ATOMS, ONLY_THESE = range(3)


@bare
def _length(vector: np.ndarray) -> float:
    return np.sqrt(dot(vector, vector, len(vector)))


class _Limits(NamedTuple):
    """Where a row's solution lies: at the ``lowest`` level, or else where it meets ε."""

    lowest: float
    epsilon: float


@bare
def _limits(source: AtomSource, problem: Problem, length: float, misfit: float) -> _Limits:
    if not problem.constrained:
        return _Limits(problem.penalty, 0.0)
    # Below this level correlations are rounding error: the residual can't be lowered.
    lowest = source.shortest * max(1e-10 * misfit, 1e-13 * length)
    return _Limits(lowest, max(problem.epsilon, EXACT_FIT * length))


@bare
def _goal(
    problem: Problem, limits: _Limits, size: int, level: float, strongest: float, scope: int
) -> Goal:
    lowest = limits.lowest
    if size:  # a floor that rose with a new violator could go round in circles
        strongest = min(max(strongest, level), level / CONTINUATION)
    can_leap = size == 0 and lowest >= FIRST_LEAP * strongest
    is_direct = scope == ONLY_THESE or lowest == 0 or can_leap
    floor = lowest if is_direct else max(lowest, CONTINUATION * strongest)
    is_interim = floor > lowest * SAME_LEVEL or (scope == ALL_ATOMS and size == 0)
    slack = INTERIM_SLACK if is_interim else FLOAT32_SLACK
    return Goal(floor, limits.epsilon, problem.ridge, problem.positive, slack)


@bare
def _strongest_correlation(
    source: AtomSource, n_places: int, length: float, level: float, positive: bool, work: Workspace
) -> float:
    """The largest correlation in an exactly priced pool, beyond rounding error."""
    # Correlations that stayed float32 are only known to be below the level.
    strongest = level if work.is_float32 else 0.0
    for place in range(n_places):
        error = ROUNDING * length * source.norms[work.pool[place]]
        strongest = max(strongest, usable_correlation(work.correlation[place], positive) - error)
    return strongest


@bare
def _judge(
    problem: Problem,
    limits: _Limits,
    batch: Batch,
    row: int,
    strongest: float,
    n_atoms: int,
    progress: RoundState,
    work: Workspace,
) -> int:
    """The state of an exactly priced code, given the strongest correlation of any atom."""
    sample, residual, code = batch.samples[row], work.residual, work.code[: progress.size]
    if problem.constrained and _length(residual) <= limits.epsilon * (1 + MISFIT_SLACK):
        batch.bounds[row] = least_l1_norm(sample, residual, problem.epsilon, strongest)
        if batch.bounds[row] >= (1 - TOLERANCE / 2) * l1_norm(code):
            return CERTIFIED
    elif progress.level <= limits.lowest * SAME_LEVEL:
        gap = penalised_gap(
            sample, residual, code, progress.level, problem.ridge, strongest, n_atoms
        )
        if gap <= TOLERANCE:
            return OUT_OF_REACH if problem.constrained else CERTIFIED
    return OPEN if progress.has_moved else STALLED


@bare
def _advance_row(
    source: AtomSource,
    problem: Problem,
    batch: Batch,
    row: int,
    n_places: int,
    best_listed: float,
    threshold: float,
    scope: int,
    work: Workspace,
) -> None:
    sample, screened = batch.samples[row], batch.residuals[row]
    size, level = batch.sizes[row], batch.levels[row]
    length, misfit = batch.lengths[row], batch.misfits[row]
    limits = _limits(source, problem, length, misfit)
    goal = _goal(problem, limits, size, level, best_listed * misfit, scope)
    meets_epsilon = misfit <= limits.epsilon * (
        1 + (FLOAT32_SLACK if work.is_float32 else MISFIT_SLACK)
    )
    is_due = level > limits.lowest * SAME_LEVEL and not meets_epsilon
    saved_root = batch.roots[row][: size * size if batch.have_roots[row] else 0]

    # A float32 solution is refined only if this round may be the last.
    progress = RoundState(size, level, is_due, False, False, False)
    is_exact = not work.is_float32
    while True:
        progress = pool.minimise(
            source, sample, n_places, saved_root, is_exact, goal, progress, work
        )
        if work.is_float32 and not progress.is_optimal:
            batch.are_float32[row] = batch.have_roots[row] = False
            return
        if not np.isfinite(_length(work.residual)):  # the last code stands, uncertified
            batch.states[row] = STALLED
            return
        level = progress.level
        outside = 0.0
        if scope != ONLY_THESE:
            outside = outside_bound(threshold, screened, work.residual, source.longest)
        is_final = level <= limits.lowest * SAME_LEVEL or level > goal.floor
        may_end = is_final and (outside <= level or not progress.has_moved)
        if is_exact or scope == SOME_ATOMS or not may_end:
            break
        is_exact = True

    state = OPEN
    if is_exact and scope != SOME_ATOMS:
        inside = _strongest_correlation(source, n_places, length, level, problem.positive, work)
        strongest, n_atoms = max(inside, outside), len(source.norms)
        state = _judge(problem, limits, batch, row, strongest, n_atoms, progress, work)
    batch.levels[row], batch.states[row] = level, state
    save(batch, row, progress.size, work)
    if progress.is_factorised:
        save_root(batch, row, progress.size, work)


@bare_kernel
def advance(
    source: AtomSource,
    problem: Problem,
    batch: Batch,
    rows: np.ndarray,
    lists: Shortlists,
    scope: int,
    work: Workspace,
) -> None:
    """Improve the codes of ``rows`` over their shortlists, and set their states.

    A workspace takes the rows of its own kind. A row on which float32 fails is left as it was, and
    goes on in float64.
    """
    for i, row in enumerate(rows):
        if batch.are_float32[row] == work.is_float32:
            ids, threshold = lists.ids[i][: lists.counts[i]], lists.thresholds[i]
            n_places, best = load(batch, row, ids, lists.values[i], work)
            _advance_row(source, problem, batch, row, n_places, best, threshold, scope, work)


@bare_kernel
def finish_by_least_squares(
    source: AtomSource, problem: Problem, batch: Batch, rows: np.ndarray, work: Workspace
) -> None:
    """Let the level fall to zero on the supports of ``rows``, or until ε is met."""
    goal = Goal(0.0, problem.epsilon, 0.0, problem.positive, 0.0)
    for row in rows:
        size, _ = load(batch, row, work.ids[:0], work.values, work)
        price_support(source, batch.samples[row], size, 0.0, work)
        pool.factorise(source, size, 0.0, work)
        size, _, _ = pool.make_pass(source, size, size, 0.0, 0.0, 0.0, False, goal, work)
        has_grown = batch.bounds[row] < (1 - TOLERANCE) * l1_norm(work.code[:size])
        if batch.states[row] == CERTIFIED and has_grown:
            batch.states[row] = STALLED
        save(batch, row, size, work)
