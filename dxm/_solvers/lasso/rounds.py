"""One round of the working-set method: solve each sample over its shortlist, then judge it."""

from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import inlined, kernel
from dxm._solvers.lasso import active_set, certificate
from dxm._solvers.lasso.active_set import ROUNDING, Problem, Workspace, dot
from dxm._solvers.lasso.atoms import Atoms
from dxm._solvers.lasso.certificate import TOLERANCE
from dxm._solvers.lasso.screening import Shortlists

OPEN, STALLED, CERTIFIED, OUT_OF_REACH = range(4)

# A round lowers the level by at most this factor: further down, its pool is the wrong one.
CONTINUATION = 0.3
FIRST_LEAP = 0.1  # but from a zero code, a penalty within this factor is cheap to reach at once
# Eq. 6 is solved to this residual, relative to the sample, and finished by least squares.
EXACT_FIT = 1e-8


class Batch(NamedTuple):
    """The samples of a batch and their codes so far, a row each."""

    samples: np.ndarray
    residuals: np.ndarray
    ids: np.ndarray
    values: np.ndarray
    sizes: np.ndarray
    levels: np.ndarray
    states: np.ndarray
    barred: np.ndarray  # for each row, the atoms that it may not use, filled up with -1


class Scale(NamedTuple):
    """The lengths of a dictionary's atoms."""

    norms: np.ndarray
    shortest: float
    longest: float


@inlined
def _is_barred(batch: Batch, row: int, atom: int) -> bool:
    found = False
    for place in range(batch.barred.shape[1]):
        found |= batch.barred[row, place] == atom
    return found


@inlined
def _load(
    batch: Batch, row: int, shortlist: np.ndarray, pooled: np.ndarray, work: Workspace
) -> np.ndarray:
    """Put a row's code in the workspace, and return its pool: the support, then the shortlist."""
    size = batch.sizes[row]
    pool = np.empty(len(work.code), np.int32)
    for slot in range(size):
        pool[slot], work.code[slot] = batch.ids[row, slot], batch.values[row, slot]
        work.support[slot], work.sign[slot] = slot, np.sign(work.code[slot])
        pooled[pool[slot]] = True
    n_places = size
    for atom in shortlist:
        if not pooled[atom] and not _is_barred(batch, row, atom):
            pool[n_places], work.code[n_places] = atom, 0.0
            n_places += 1
    for slot in range(size):
        pooled[pool[slot]] = False
    for f in range(len(work.residual)):
        work.residual[f] = batch.residuals[row, f]
    return pool[:n_places]


@inlined
def _save(batch: Batch, row: int, pool: np.ndarray, size: int, work: Workspace) -> None:
    kept = 0
    for place in work.support[:size]:
        batch.ids[row, kept], batch.values[row, kept] = pool[place], work.code[place]
        kept += work.code[place] != 0.0
    batch.sizes[row] = kept
    for f in range(len(work.residual)):
        batch.residuals[row, f] = work.residual[f]


@inlined
def _finish_by_least_squares(
    atoms: Atoms, pool: np.ndarray, sample: np.ndarray, size: int, epsilon: float, work: Workspace
) -> int:
    unexplained = active_set.project(size, work)
    size, _, _ = active_set.settle(size, 0.0, epsilon, unexplained, work)
    active_set.update_residual(atoms, pool, sample, size, work)
    return size


@inlined
def _within(residual: np.ndarray, epsilon: float) -> bool:
    return np.sqrt(dot(residual, residual, len(residual))) <= epsilon * (1 + 1e-6)


@inlined
def _advance_row(
    atoms: Atoms,
    scale: Scale,
    problem: Problem,
    batch: Batch,
    row: int,
    pool: np.ndarray,
    threshold: float,
    whole: bool,
    work: Workspace,
) -> None:
    sample = batch.samples[row]
    size = batch.sizes[row]
    level = batch.levels[row]
    residual = work.residual
    n_features = len(sample)
    n_places = len(pool)
    length = np.sqrt(dot(sample, sample, n_features))
    for place in range(n_places):
        work.noise[place] = ROUNDING * length * scale.norms[pool[place]]
    active_set.price(atoms, pool, size, problem.ridge, work)

    lowest = problem.penalty
    epsilon = 0.0
    if problem.constrained:
        # Below this level correlations are rounding error: the residual can't be lowered.
        misfit = np.sqrt(dot(residual, residual, n_features))
        lowest = scale.shortest * max(1e-10 * misfit, 1e-13 * length)
        epsilon = max(problem.epsilon, EXACT_FIT * length)
    strongest = certificate.strongest_pull(n_places, problem.positive, work)
    direct = whole or lowest == 0 or (size == 0 and lowest >= FIRST_LEAP * strongest)
    floor = lowest if direct else max(lowest, CONTINUATION * strongest)

    final = level <= lowest * 1.001 or _within(residual, epsilon)
    moves = not (final and active_set.is_optimal(n_places, size, level, problem.positive, work))
    if moves:
        size, level = active_set.minimise(atoms, pool, sample, size, floor, epsilon, problem, work)
        strongest = certificate.strongest_pull(n_places, problem.positive, work)
        threshold = certificate.outside_bound(
            threshold, batch.residuals[row], residual, scale.longest
        )
    strongest = strongest if whole else max(strongest, threshold)

    state = OPEN if moves else STALLED
    code = work.code[:n_places]
    bound = certificate.least_l1_norm(sample, residual, problem.epsilon, strongest)
    if problem.constrained and _within(residual, epsilon):
        if bound >= (1 - TOLERANCE / 2) * np.abs(code).sum():
            state = CERTIFIED
    elif level <= lowest * 1.001:
        gap = certificate.penalised_gap(
            sample, residual, code, level, problem.ridge, strongest, len(scale.norms)
        )
        if gap <= TOLERANCE:
            state = OUT_OF_REACH if problem.constrained else CERTIFIED
    if state == OUT_OF_REACH or (state == CERTIFIED and epsilon > problem.epsilon):
        if not moves:
            active_set.factorise(atoms, pool, size, 0.0, work)
        size = _finish_by_least_squares(atoms, pool, sample, size, problem.epsilon, work)
        if state == CERTIFIED and bound < (1 - TOLERANCE) * np.abs(code).sum():
            state = STALLED
    batch.levels[row], batch.states[row] = level, state
    _save(batch, row, pool, size, work)


@kernel
def advance(
    atoms: Atoms,
    scale: Scale,
    problem: Problem,
    batch: Batch,
    rows: np.ndarray,
    lists: Shortlists,
    whole: bool,
) -> None:
    """Improve the codes of ``rows`` over their shortlists, and set their states.

    With ``whole``, a shortlist is all the dictionary that its sample has.
    """
    work = active_set.new_workspace(batch.ids.shape[1], batch.samples.shape[1])
    pooled = np.zeros(len(scale.norms), np.bool_)
    for i, row in enumerate(rows):
        pool = _load(batch, row, lists.ids[i, : lists.counts[i]], pooled, work)
        _advance_row(atoms, scale, problem, batch, row, pool, lists.thresholds[i], whole, work)
