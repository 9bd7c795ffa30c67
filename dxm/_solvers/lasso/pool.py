"""The exact solver for one sample over a pool of atoms: passes, and the pricing between them.

Where it is safe, the support is found in float32. Only the last steps start from float64 residuals
and correlations, which refines the code to float64's accuracy.
"""

from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import bare, span
from dxm._solvers.lasso import active_set, inverse_root, pricing
from dxm._solvers.lasso.active_set import Goal, usable_correlation
from dxm._solvers.lasso.atoms import correlate, dot, gram
from dxm._solvers.lasso.pricing import AtomSource
from dxm._solvers.lasso.shortlists import keep_largest
from dxm._solvers.lasso.workspace import CANDIDATES, Workspace
from dxm._solvers.simd.operations import parts

SLACK = 1e-9  # an atom violates optimality when it exceeds the level by this fraction
FLOAT32_SLACK = 1e-3  # and by this one, while correlations are float32
REFINED = 2e-11  # how closely refinement brings the support's correlations to the level
ROUNDING = 2e-15  # of a float64 correlation, relative to the lengths of atom and sample
IDLE_PASSES = 8  # passes without a candidate, after which refining is given up
FLOAT32_DOUBT = 0.125  # rounding errors mostly cancel, and refinement finds what this misses


@bare
def _is_level(
    source: AtomSource, size: int, level: float, slack: float, noise: float, work: Workspace
) -> bool:
    """Whether the support's correlations all meet the level."""
    for place in range(size):
        error = abs(work.correlation[place] - level * work.sign[place])
        if not error <= slack * level + noise * source.norms[work.pool[place]]:
            return False
    return True


@bare
def _is_below(
    source: AtomSource,
    size: int,
    n_places: int,
    bar: float,
    noise: float,
    goal: Goal,
    work: Workspace,
) -> bool:
    """Whether no correlation outside the support exceeds ``bar``."""
    for place in span(size, n_places):
        strength = usable_correlation(work.correlation[place], goal.positive)
        if strength > bar and strength - noise * source.norms[work.pool[place]] > bar:
            return False
    return True


@bare
def _list_violators(
    source: AtomSource,
    size: int,
    n_places: int,
    bar: float,
    noise: float,
    goal: Goal,
    work: Workspace,
) -> int:
    """Note the places outside the support whose correlation exceeds ``bar``, and count them."""
    pool, correlation, norms = work.pool, work.correlation, source.norms
    count = np.uint64(0)
    for place in span(size, n_places):
        strength = (
            usable_correlation(correlation[place], goal.positive) - noise * norms[pool[place]]
        )
        work.places[count], work.values[count] = place, strength
        count += np.uint64(strength > bar)  # no branch to mispredict
    return np.int64(count)  # type: ignore[return-value]


@bare
def factorise(source: AtomSource, size: int, ridge: float, work: Workspace) -> None:
    for first in range(0, size, CANDIDATES):
        stop = min(first + CANDIDATES, size)
        gram(source.working, work.pool[:stop], first, work.zeros, work.products)
        for place in range(first, stop):
            products = work.products[place - first]
            inverse_root.append(work.root, place, products, products[place] + ridge, work.column)


@bare
def make_pass(
    source: AtomSource,
    size: int,
    n_places: int,
    level: float,
    slack: float,
    noise: float,
    are_estimates: bool,
    goal: Goal,
    work: Workspace,
) -> tuple[int, float, int]:
    """Offer the worst violators to a factorised support. Returns size, level and their number."""
    misfit = dot(work.residual, work.residual, len(work.residual))
    level = level if goal.epsilon else goal.floor
    for part in parts(work.correlation, size):
        work.surplus[part] = work.correlation[part] - level * work.sign[part]
    active_set.aim(size, goal, work)
    if goal.epsilon:
        level = active_set.relevel(size, level, misfit, goal, work)
    bar = level * (1 + slack)
    count = _list_violators(source, size, n_places, bar, noise, goal, work)
    count, _ = keep_largest(work.places, work.values, count, bar, CANDIDATES, 1)
    for i in range(count):
        active_set.exchange(size + i, work.places[i], work)
        work.gram_row[size + i] = i
        work.noise[i] = noise * source.norms[work.pool[size + i]]
    if are_estimates:  # on which an atom could enter beside its own copy
        candidates = work.pool[size : size + count]
        correlate(source.working, candidates, work.float32_residual, work.correlation[size:])
    gram(source.working, work.pool[: size + count], size, work.zeros, work.products)
    size, level = active_set.admit(size, size + count, level, misfit, slack, goal, work)
    return size, level, count


class RoundState(NamedTuple):
    """How far a round has come."""

    size: int
    level: float
    is_due: bool  # whether the level must move, even if the code is optimal at it
    is_factorised: bool
    has_moved: bool  # by more than refinement
    is_optimal: bool


@bare
def minimise(
    source: AtomSource,
    sample: np.ndarray,
    n_places: int,
    saved_root: np.ndarray,
    is_exact: bool,
    goal: Goal,
    progress: RoundState,
    work: Workspace,
) -> RoundState:
    """Solve over the pool, and leave it priced at the new residual.

    ``saved_root`` is the support's from the last round, or empty.
    """
    size, level, is_due, is_factorised, has_moved, _ = progress
    noise = ROUNDING * np.sqrt(dot(sample, sample, len(sample)))
    is_refining = is_exact and work.is_float32
    are_estimates = not is_exact and len(source.bytes.groups) > 0
    passes_left, idle_passes_left = 20 + 2 * n_places, IDLE_PASSES
    while True:
        is_at_floor = level <= goal.floor or is_due
        float32_slack = goal.slack if is_at_floor else FLOAT32_SLACK
        slack = SLACK if is_exact else float32_slack
        bar = level * (1 + slack)
        if is_refining:
            pricing.price_support_exactly(source, sample, size, goal.ridge, work)
        else:
            pricing.price_support(source, sample, size, goal.ridge, work)
            pricing.price_others(source, size, n_places, bar, FLOAT32_DOUBT, goal.positive, work)
        tolerance = REFINED if is_refining else slack
        is_level = not is_due and _is_level(source, size, level, tolerance, noise, work)
        if is_refining and is_level:
            pricing.price_others_exactly(source, size, n_places, level, goal.positive, work)
        is_optimal = is_level and _is_below(source, size, n_places, bar, noise, goal, work)
        if is_optimal or not passes_left or not idle_passes_left:
            return RoundState(size, level, False, is_factorised, has_moved, is_optimal)

        if not is_factorised and len(saved_root):
            inverse_root.restore(work.root, size, saved_root)
        elif not is_factorised:
            factorise(source, size, goal.ridge, work)
        only_refines = is_refining and not is_level
        n_priced = size if only_refines else n_places
        size, level, n_candidates = make_pass(
            source, size, n_priced, level, slack, noise, are_estimates, goal, work
        )
        is_due, is_factorised = False, True
        has_moved |= not only_refines
        passes_left -= 1
        idle_passes_left -= n_candidates == 0
