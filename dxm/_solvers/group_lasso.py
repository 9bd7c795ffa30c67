"""The group lasso whose groups are the columns of a matrix, solved in K × K.

    minimise over A (n × K):   tr(A H Aᵀ) − 2·tr(A Bᵀ) + penalty·Σₖ ‖A[:, k]‖

With η the columns' lengths and τ = penalty/2, the solution is A = U·diag(η), where
U = B(diag(η)·H + τI)⁻¹. So it is enough to minimise f(η) = τ·Ση − tr(A Bᵀ) over η ≥ 0, which is
smooth and convex and needs only BᵀB. Projected Newton steps do that at a cost that is free of n.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

TOLERANCE = 1e-10
MAX_STEPS = 200


class GroupSolution(NamedTuple):
    codes: np.ndarray
    lengths: np.ndarray  # of the columns
    violation: float  # of the optimality conditions, relative to the penalty


class Mixing(NamedTuple):
    matrix: np.ndarray  # A = B·matrix
    lengths: np.ndarray
    violation: float


class _Point(NamedTuple):
    lengths: np.ndarray
    inverse: np.ndarray  # (diag(η)·H + τI)⁻¹
    weighted: np.ndarray  # BᵀU
    value: float

    @property
    def correlations(self) -> np.ndarray:
        """‖U[:, k]‖: 1 for a column in use at the optimum, and at most 1 for the others."""
        return np.sqrt(np.maximum(np.einsum("jk,jk->k", self.inverse, self.weighted), 1e-300))


def _point(lengths: np.ndarray, hessian: np.ndarray, gram: np.ndarray, tau: float) -> _Point:
    # Only the columns in use need a factorisation; the others follow by substitution.
    used = np.flatnonzero(lengths)
    unused = np.flatnonzero(lengths == 0)
    inverse = np.zeros_like(hessian)
    inverse[unused, unused] = 1 / tau
    if len(used):
        rows = hessian[used]
        block = rows[:, used] + np.diag(tau / lengths[used])
        factor, _ = lapack.dpotrf(block, lower=True)
        root, _ = lapack.dtrtri(factor, lower=True)
        block_inverse = root.T @ root
        part = np.empty_like(rows)
        part[:, used] = block_inverse / lengths[used]
        part[:, unused] = block_inverse @ rows[:, unused] / -tau
        inverse[used] = part
    weighted = gram @ inverse
    value = float(lengths @ (tau - weighted.diagonal()))
    return _Point(lengths, inverse, weighted, value)


def _newton_step(
    point: _Point, correlations: np.ndarray, hessian: np.ndarray, rates: np.ndarray
) -> np.ndarray:
    """The step that changes each free column's squared correlation by ``-rates``."""
    inverse, lengths = point.inverse, point.lengths
    curvature = 2 * (inverse.T @ point.weighted) * (hessian @ inverse)
    curvature += np.diag(1e-12 * curvature.diagonal() + 1e-300)
    free = (correlations > 1) | (lengths + rates / curvature.diagonal() > 0)
    while True:
        step = -lengths
        if free.any():
            rows = curvature[free]
            right_side = rates[free] - rows[:, ~free] @ step[~free]
            _, solution, _ = lapack.dposv(rows[:, free], right_side)
            step[free] = solution
        blocked = free & (lengths + step < 0) & ((correlations < 1) | (lengths == 0))
        if not blocked.any():
            return step
        free &= ~blocked


def group_lasso(
    hessian: np.ndarray,
    targets: np.ndarray,
    penalty: float,
    start: np.ndarray | None = None,
    tolerance: float = TOLERANCE,
) -> GroupSolution:
    """Solve for a positive definite H and for B, from the column lengths ``start`` if given."""
    mixing = group_mixing(hessian, targets.T @ targets, penalty, start, tolerance)
    used = np.flatnonzero(mixing.matrix.any(axis=0))
    codes = np.zeros(targets.T.shape)
    codes[used] = mixing.matrix[:, used].T @ targets.T
    return GroupSolution(codes.T, mixing.lengths, mixing.violation)


def group_mixing(
    hessian: np.ndarray,
    gram: np.ndarray,
    penalty: float,
    start: np.ndarray | None = None,
    tolerance: float = TOLERANCE,
) -> Mixing:
    """The same from BᵀB, for a B that is held elsewhere."""
    if not penalty:
        inverse = np.linalg.inv(hessian)
        squares = np.einsum("jk,jk->k", inverse, gram @ inverse)
        return Mixing(inverse, np.sqrt(np.maximum(squares, 0.0)), 0.0)
    tau = penalty / 2
    if start is None:  # each column as if it stood alone, shrunk for those that overlap with it
        start = np.maximum(np.sqrt(gram.diagonal()) - tau, 0) / np.linalg.norm(hessian, axis=0)
    point = _point(start, hessian, gram, tau)
    for _ in range(MAX_STEPS):
        correlations = point.correlations
        violations = np.where(point.lengths > 0, np.abs(correlations - 1), correlations - 1)
        violation = float(violations.max(initial=0.0))
        if violation <= tolerance:
            break
        better = _descend(point, correlations, hessian, gram, tau)
        if better is None:
            break
        point = better
    return Mixing(point.inverse * point.lengths, point.lengths * point.correlations, violation)


def _descend(
    point: _Point, correlations: np.ndarray, hessian: np.ndarray, gram: np.ndarray, tau: float
) -> _Point | None:
    # 1/correlation is nearly linear in η, so Newton's method on it takes long strides safely.
    rates = 2 * np.maximum(correlations, 1) * correlations * (correlations - 1)
    step = _newton_step(point, correlations, hessian, rates)
    slack = 1e-13 * (abs(point.value) + tau * point.lengths.sum())
    for size in (1.0, 0.5, 0.2):
        trial = _point(np.maximum(point.lengths + size * step, 0), hessian, gram, tau)
        if trial.value <= point.value + slack:
            return trial
    # The exact minimiser along the worst column always descends.
    diagonal = np.einsum("kj,jk->k", hessian, point.inverse)
    moves = np.maximum((correlations - 1) / diagonal, -point.lengths)
    gains = moves * (correlations**2 / (1 + moves * diagonal) - 1)
    lengths = point.lengths.copy()
    worst = gains.argmax()
    lengths[worst] += moves[worst]
    trial = _point(lengths, hessian, gram, tau)
    return trial if trial.value < point.value else None
