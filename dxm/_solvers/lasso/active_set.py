"""One pass of the exact solver: candidates enter a sample's support, and other atoms leave it.

Every form of the problem is an instance of

    floor·‖x‖₁ + ½·max(‖r‖² + ridge·‖x‖² − ε², 0),    r = y − xD.

With ε = 0 this is the lasso with penalty ``floor``. With ε > 0 and a low enough floor it is an
exact penalty function for ‖r‖ ≤ ε. On a fixed support with fixed signs s and Gram matrix G,

    ‖r‖² = ‖least-squares residual‖² + level²·sᵀG⁻¹s,

where ``level`` is the correlation that the support's atoms share with r. So the minimiser on a
support is one step away: take the level that meets ε, or the floor if that is higher. Each step
lowers the objective. A pass starts from the true residual, not from y, so that rounding errors of
one pass are corrected by the next.
"""

from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import bare
from dxm._solvers.lasso import inverse_root
from dxm._solvers.lasso.atoms import correlate, dot
from dxm._solvers.lasso.workspace import CANDIDATES, NO_ROW, Workspace
from dxm._solvers.simd.operations import lowest_bit, parts, start_of


class Problem(NamedTuple):
    """What all samples of a call share. ``penalty`` is 0 in the constrained forms."""

    penalty: float
    epsilon: float
    ridge: float
    positive: bool
    constrained: bool


class Goal(NamedTuple):
    """What one round minimises."""

    floor: float
    epsilon: float
    ridge: float
    positive: bool
    slack: float  # the share of the floor by which a float32 solution may miss optimality


@bare
def usable_correlation(correlation: float, positive: bool) -> float:
    """Its magnitude. For non-negative codes it keeps its sign, since a negative one can't enter."""
    return correlation if positive else abs(correlation)


@bare
def aim(size: int, goal: Goal, work: Workspace) -> None:
    """Compute the step afresh from the surplus, and the slope if the level can move."""
    inverse_root.solve(work.root, size, work.surplus, work.step)
    if goal.epsilon:
        inverse_root.solve(work.root, size, work.sign, work.slope)


@bare
def relevel(size: int, level: float, misfit: float, goal: Goal, work: Workspace) -> float:
    """Turn the step towards the level at which the squared residual, now ``misfit``, meets ε."""
    sign, surplus, step, slope = work.sign, work.surplus, work.step, work.slope
    if size == 0:
        return goal.floor
    after_step = misfit - dot(surplus, step, size) - 2 * level * dot(sign, step, size)
    curvature = dot(sign, slope, size)
    if not curvature > 0.0:  # rounding has spoilt the slope, which the next pass computes afresh
        return level
    unexplained = after_step - level**2 * curvature
    if not work.is_float32:  # in float32 a negative value offsets the error of the curvature
        unexplained = max(unexplained, 0.0)
    squared = (goal.epsilon**2 - unexplained) / curvature
    new_level = np.sqrt(squared) if squared > goal.floor**2 else goal.floor
    fall = level - new_level
    for part in parts(step, size):
        surplus[part] += fall * sign[part]
        step[part] += fall * slope[part]
    return new_level


@bare
def exchange(one: int, other: int, work: Workspace) -> None:
    """Let two atoms change places in the pool."""
    pool, correlation = work.pool, work.correlation
    a, b = np.uint64(one), np.uint64(other)
    pool[a], pool[b] = pool[b], pool[a]
    correlation[a], correlation[b] = correlation[b], correlation[a]


@bare
def _exchange_in_pass(one: int, other: int, work: Workspace) -> None:
    exchange(one, other, work)
    rows, products = work.gram_row, work.products
    a, b = np.uint64(one), np.uint64(other)
    rows[a], rows[b] = rows[b], rows[a]
    for row in range(CANDIDATES):
        products[row, a], products[row, b] = products[row, b], products[row, a]


@bare
def _first_to_vanish(size: int, work: Workspace) -> tuple[int, float]:
    """The place whose coefficient the step brings to zero first, or -1, and the share taken."""
    code, step, sign = work.code, work.step, work.sign
    first, share = -1, 1.0
    for part in parts(code, size):
        crossing = 0.0 > (code[part] + step[part]) * sign[part]  # noqa: SIM300
        while crossing:
            place = start_of(part) + lowest_bit(crossing)
            crossing &= crossing - 1
            reach = max(-code[place] / step[place], 0.0)
            if reach <= share:
                first, share = place, reach
    return first, share


@bare
def _move(size: int, end: int, share: float, work: Workspace) -> None:
    """Take a share of the step, and keep the candidates' correlations up to date."""
    code, step, surplus, changes = work.code, work.step, work.surplus, work.column
    waiting = work.correlation[size:end]
    correlate(work.products, work.gram_row[size:end], step[:size], changes)
    for i in range(len(waiting)):
        waiting[i] -= share * changes[i]
    for part in parts(code, size):
        code[part] += share * step[part]
    for part in parts(step, size):
        step[part] *= 1 - share
        surplus[part] *= 1 - share


@bare
def _drop(place: int, size: int, goal: Goal, work: Workspace) -> None:
    """Take an atom out of the support."""
    step, slope, column = work.step, work.slope, work.column
    last = size - 1
    diagonal = inverse_root.delete(work.root, size, place, column)
    step_weight, slope_weight = step[place] / diagonal, slope[place] / diagonal
    for values in (work.sign, work.surplus, step, slope):
        values[place] = values[last]
    work.code[place] = work.code[last]
    for part in parts(step, last):
        step[part] -= step_weight * column[part]
        if goal.epsilon:
            slope[part] -= slope_weight * column[part]
    _exchange_in_pass(place, last, work)
    work.gram_row[last], work.correlation[last] = NO_ROW, 0.0  # it sits out the rest of the pass


@bare
def _enter(place: int, size: int, level: float, goal: Goal, work: Workspace) -> float:
    """Bring a candidate into a support that is at its minimiser. Returns the pivot."""
    step, slope, column = work.step, work.slope, work.column
    _exchange_in_pass(place, size, work)
    products = work.products[work.gram_row[size]]
    pivot = inverse_root.append(work.root, size, products, products[size] + goal.ridge, column)
    sign = np.copysign(1.0, work.correlation[size])
    surplus = work.correlation[size] - level * sign
    work.code[size], work.sign[size], work.surplus[size], slope[size] = 0.0, sign, surplus, 0.0
    step_weight = surplus * column[size]
    slope_weight = dot(column, work.sign, size + 1) if goal.epsilon else 0.0
    for part in parts(step, size + 1):
        step[part] = step_weight * column[part]
        slope[part] += slope_weight * column[part]
    return pivot


@bare
def _strongest(size: int, end: int, bar: float, positive: bool, work: Workspace) -> int:
    """The candidate whose correlation exceeds ``bar`` the most, beyond rounding error, or -1."""
    best = -1
    for place in range(size, end):
        strength = (
            usable_correlation(work.correlation[place], positive) - work.noise[work.gram_row[place]]
        )
        best = place if strength > bar else best
        bar = max(bar, strength)
    return best


@bare
def admit(
    size: int, end: int, level: float, misfit: float, slack: float, goal: Goal, work: Workspace
) -> tuple[int, float]:
    """Let the candidates before ``end`` enter, the worst violator first, while any violates.

    After each, move to the minimiser on the support, dropping the atoms that reach zero on the way.
    Returns the support's size and level.
    """
    sign, surplus, step = work.sign, work.surplus, work.step
    tiny_pivot = np.sqrt(work.root.smallest_pivot)
    is_regular = True
    while True:
        vanishing, share = _first_to_vanish(size, work)
        if goal.epsilon:
            gain = dot(surplus, step, size)
            misfit += share * ((share - 2) * gain - 2 * level * dot(sign, step, size))
        _move(size, end, share, work)
        if vanishing >= 0:
            _drop(vanishing, size, goal, work)
            size -= 1
            # Near a dependency the updates are huge, and cancel. An exact fit is always near one.
            if not is_regular or (goal.epsilon and not work.is_float32):
                aim(size, goal, work)
        elif not is_regular:
            is_regular = True
        else:
            best = _strongest(size, end, level * (1 + slack), goal.positive, work)
            if best < 0:
                return size, level
            is_regular = _enter(best, size, level, goal, work) > tiny_pivot
            size += 1
            if not is_regular:  # along a dependency the residual stays, and so does the level
                continue
        if goal.epsilon:
            level = relevel(size, level, misfit, goal, work)
