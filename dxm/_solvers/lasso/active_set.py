"""The exact solver for one sample over a pool of atoms.

Every form of the problem is an instance of

    floor·‖x‖₁ + ½·max(‖r‖² + ridge·‖x‖² − ε², 0),    r = y − xD.

With ε = 0 this is the lasso with penalty ``floor``. With ε > 0 and a low enough floor it is an
exact penalty function for ‖r‖ ≤ ε. On a fixed support with fixed signs s and Gram matrix RᵀR,

    ‖r‖² = ‖least-squares residual‖² + level²·‖R⁻ᵀs‖²,

where ``level`` is the correlation that the support's atoms share with r. So the minimiser on a
support is one substitution away: take the level that meets ε, or the floor if that is higher.
Each step lowers the objective. Steps are taken from the true residual, not from y, so that
rounding errors of one pass are corrected by the next.
"""

from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import inlined, span
from dxm._solvers.lasso import cholesky
from dxm._solvers.lasso.atoms import Atoms, correlate, gram, subtract

SLACK = 1e-9  # an atom violates optimality when it exceeds the level by this fraction
ROUNDING = 2e-15  # of a correlation, relative to the lengths of atom and sample
CANDIDATES = 16  # atoms whose Gram rows one pass computes together


class Problem(NamedTuple):
    """What all samples of a call share. ``penalty`` is 0 in the constrained forms."""

    penalty: float
    epsilon: float
    ridge: float
    positive: bool
    constrained: bool


class Workspace(NamedTuple):
    """One sample's state. A *place* indexes the pool; a *slot* indexes the support."""

    code: np.ndarray  # by place
    correlation: np.ndarray  # by place: with the residual, less ridge·code
    noise: np.ndarray  # by place: the rounding error of that correlation
    residual: np.ndarray
    support: np.ndarray  # by slot: the place
    sign: np.ndarray  # by slot
    column: np.ndarray  # by slot: the atom's column in this pass's Gram block
    factor: np.ndarray
    solved: np.ndarray  # R⁻ᵀ times the support's correlations (row 0) and signs (row 1)
    step: np.ndarray  # by slot
    moved: np.ndarray  # by column: change of the code since the candidates were last priced


@inlined
def new_workspace(capacity: int, n_features: int) -> Workspace:
    width = (capacity + 8) // 16 * 16 + 24  # an odd number of cache lines: rows don't collide
    return Workspace(
        np.zeros(capacity),
        np.zeros(capacity),
        np.zeros(capacity),
        np.zeros(n_features),
        np.zeros(capacity, np.int64),
        np.zeros(capacity),
        np.zeros(capacity, np.int64),
        np.empty((capacity + 1, width)),
        np.zeros((2, capacity)),
        np.zeros(capacity),
        np.zeros(capacity),
    )


@inlined
def dot(left: np.ndarray, right: np.ndarray, size: int) -> float:
    total = 0.0
    for i in span(0, size):
        total += left[i] * right[i]
    return total


@inlined
def update_residual(
    atoms: Atoms, pool: np.ndarray, sample: np.ndarray, size: int, work: Workspace
) -> None:
    residual, support, code = work.residual, work.support, work.code
    for f in range(len(sample)):
        residual[f] = sample[f]
    for slot in range(size):
        subtract(atoms, pool[support[slot]], code[support[slot]], residual)


@inlined
def price(atoms: Atoms, pool: np.ndarray, size: int, ridge: float, work: Workspace) -> None:
    """Correlate the whole pool with the residual."""
    correlate(atoms, pool, work.residual, work.correlation)
    for place in work.support[:size]:
        work.correlation[place] -= ridge * work.code[place]


@inlined
def factorise(atoms: Atoms, pool: np.ndarray, size: int, ridge: float, work: Workspace) -> None:
    """Factorise a support that fills the first ``size`` places."""
    if size:
        products = gram(atoms, pool[:size], 0, len(work.residual))
        for slot in range(size):
            cholesky.append(work.factor, slot, products[slot], products[slot, slot] + ridge)


@inlined
def project(size: int, work: Workspace) -> float:
    """Fill ``work.solved``; return the squared residual of least squares on the support."""
    fit, signs = work.solved[0], work.solved[1]
    for slot in range(size):
        fit[slot] = work.correlation[work.support[slot]]
        signs[slot] = work.sign[slot]
        work.column[slot] = slot
    cholesky.solve_transposed(work.factor, size, fit)
    cholesky.solve_transposed(work.factor, size, signs)
    return dot(work.residual, work.residual, len(work.residual)) - dot(fit, fit, size)


@inlined
def _level(
    floor: float, epsilon: float, unexplained: float, solved: np.ndarray, size: int
) -> float:
    room = epsilon * epsilon - max(unexplained, 0.0)
    if room <= 0.0 or size == 0:
        return floor
    return max(floor, np.sqrt(room / dot(solved[1], solved[1], size)))


@inlined
def settle(
    size: int, floor: float, epsilon: float, unexplained: float, work: Workspace
) -> tuple[int, float, float]:
    """Move to the minimiser on the support, dropping the atoms that reach zero on the way."""
    code, support, sign, column = work.code, work.support, work.sign, work.column
    factor, solved, step, moved = work.factor, work.solved, work.step, work.moved
    while True:
        level = _level(floor, epsilon, unexplained, solved, size)
        for slot in range(size):
            step[slot] = solved[0, slot] - level * solved[1, slot]
        cholesky.solve(factor, size, step)
        length = 1.0
        blocking = -1
        for slot in range(size):
            value = code[support[slot]]
            if (value + length * step[slot]) * sign[slot] <= 0.0:
                length = abs(value / step[slot]) if value else 0.0
                blocking = slot
        for slot in range(size):
            code[support[slot]] += length * step[slot]
            moved[column[slot]] += length * step[slot]
        for slot in range(size):
            solved[0, slot] += length * (level * solved[1, slot] - solved[0, slot])
        if blocking < 0:
            return size, level, unexplained
        code[support[blocking]] = 0.0
        cholesky.delete(factor, size, blocking, solved)
        size -= 1
        unexplained += solved[0, size] ** 2
        for slot in range(blocking, size):
            support[slot], sign[slot] = support[slot + 1], sign[slot + 1]
            column[slot] = column[slot + 1]


@inlined
def pull(correlation: float, positive: bool) -> float:
    """How strongly an atom is drawn into the code."""
    return correlation if positive else abs(correlation)


@inlined
def _violators(n_places: int, level: float, positive: bool, work: Workspace) -> np.ndarray:
    """The places outside the support that violate optimality most."""
    correlation, noise, code = work.correlation, work.noise, work.code
    places = np.empty(CANDIDATES, np.int64)
    excesses = np.empty(CANDIDATES)
    found = 0
    bar = level * (1 + SLACK)
    for place in range(n_places):
        excess = pull(correlation[place], positive) - noise[place]
        if excess > bar and code[place] == 0.0:
            found = min(found + 1, CANDIDATES)
            i = found - 1
            while i > 0 and excesses[i - 1] < excess:
                places[i], excesses[i] = places[i - 1], excesses[i - 1]
                i -= 1
            places[i], excesses[i] = place, excess
            if found == CANDIDATES:
                bar = excesses[-1]
    return places[:found]


@inlined
def is_optimal(n_places: int, size: int, level: float, positive: bool, work: Workspace) -> bool:
    """Whether the priced pool meets the optimality conditions at ``level``."""
    correlation, noise = work.correlation, work.noise
    for slot in range(size):
        place = work.support[slot]
        if abs(correlation[place] - level * work.sign[slot]) > SLACK * level + noise[place]:
            return False
    for place in range(n_places):
        if pull(correlation[place], positive) - noise[place] > level * (1 + SLACK):
            return False
    return True


@inlined
def _admit(
    products: np.ndarray,
    candidates: np.ndarray,
    size: int,
    floor: float,
    epsilon: float,
    unexplained: float,
    problem: Problem,
    work: Workspace,
) -> tuple[int, float]:
    """One pass: let the candidates enter, the worst violator first, while any violates."""
    correlation, moved, step, solved = work.correlation, work.moved, work.step, work.solved
    factor, column = work.factor, work.column
    first = size
    waiting = np.ones(len(candidates), np.bool_)
    moved[: products.shape[1]] = 0.0
    while True:
        size, level, unexplained = settle(size, floor, epsilon, unexplained, work)
        best = -1
        bar = level * (1 + SLACK)
        for i, place in enumerate(candidates):
            if waiting[i]:
                change = 0.0
                for j in span(0, products.shape[1]):
                    change += products[i, j] * moved[j]
                correlation[place] -= change
                excess = pull(correlation[place], problem.positive) - work.noise[place]
                if excess > bar:
                    best, bar = i, excess
        if best < 0:
            return size, level
        moved[: products.shape[1]] = 0.0
        place = candidates[best]
        waiting[best] = False
        for slot in range(size):
            step[slot] = products[best, column[slot]]
        cholesky.append(factor, size, step, products[best, first + best] + problem.ridge)
        sign = np.sign(correlation[place])
        work.support[size], work.sign[size], column[size] = place, sign, first + best
        solved[0, size] = (correlation[place] - dot(step, solved[0], size)) * factor[size, size]
        solved[1, size] = (sign - dot(step, solved[1], size)) * factor[size, size]
        unexplained -= solved[0, size] ** 2
        size += 1


@inlined
def minimise(
    atoms: Atoms,
    pool: np.ndarray,
    sample: np.ndarray,
    size: int,
    floor: float,
    epsilon: float,
    problem: Problem,
    work: Workspace,
) -> tuple[int, float]:
    """Solve over a priced pool, from the code in its first ``size`` places.

    Returns the support's size and level, and leaves the pool priced at the new residual.
    """
    factorise(atoms, pool, size, problem.ridge, work)
    level = floor
    idle_passes = 0
    for _ in range(20 + 2 * len(pool)):
        unexplained = project(size, work)
        level = _level(floor, epsilon, unexplained, work.solved, size)
        candidates = _violators(len(pool), level, problem.positive, work)
        if len(candidates):
            members = np.empty(size + len(candidates), pool.dtype)
            for slot in range(size):
                members[slot] = pool[work.support[slot]]
            for i, place in enumerate(candidates):
                members[size + i] = pool[place]
            products = gram(atoms, members, size, len(sample))
            size, level = _admit(
                products, candidates, size, floor, epsilon, unexplained, problem, work
            )
        else:
            idle_passes += 1
            size, level, _ = settle(size, floor, epsilon, unexplained, work)
        update_residual(atoms, pool, sample, size, work)
        price(atoms, pool, size, problem.ridge, work)
        if idle_passes > 3 or is_optimal(len(pool), size, level, problem.positive, work):
            break
    return size, level
