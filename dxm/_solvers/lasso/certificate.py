"""Duality gaps: proof of how far a code can be from the optimum over the whole dictionary."""

import numpy as np

from dxm._solvers.jit import inlined
from dxm._solvers.lasso.active_set import Workspace, dot, pull

TOLERANCE = 1e-5  # the relative gap that certifies a code


@inlined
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
    for f in range(n):
        drift += (residual[f] - scale * screened[f]) ** 2
    return scale * threshold + np.sqrt(drift) * longest


@inlined
def strongest_pull(n_places: int, positive: bool, work: Workspace) -> float:
    """The largest correlation in the pool, beyond rounding error."""
    correlation, noise = work.correlation, work.noise
    strongest = 0.0
    for place in range(n_places):
        strongest = max(strongest, pull(correlation[place], positive) - noise[place])
    return strongest


@inlined
def penalised_gap(
    sample: np.ndarray,
    residual: np.ndarray,
    code: np.ndarray,
    penalty: float,
    ridge: float,
    strongest: float,
    n_atoms: int,
) -> float:
    """The relative gap of the penalised form, given the strongest pull of any atom."""
    n = len(sample)
    squares = dot(residual, residual, n) + ridge * dot(code, code, len(code))
    primal = 0.5 * squares + penalty * np.abs(code).sum()
    if primal == 0.0:
        return 0.0
    alignment = dot(sample, residual, n)
    scale = penalty / strongest if strongest > penalty else 1.0
    dual = scale * alignment - 0.5 * scale**2 * squares
    if ridge:
        # The ridge admits the residual unscaled, which is what certifies a penalty near zero.
        excess = max(strongest - penalty, 0.0)
        spill = excess * np.abs(code).sum() + n_atoms * excess**2 / (2 * ridge)
        dual = max(dual, alignment - 0.5 * squares - spill)
    return (primal - dual) / primal


@inlined
def least_l1_norm(
    sample: np.ndarray, residual: np.ndarray, epsilon: float, strongest: float
) -> float:
    """A lower bound on the l1 norm of any code within ``epsilon`` of the sample."""
    n = len(sample)
    if strongest <= 0.0:
        return 0.0
    return (dot(sample, residual, n) - epsilon * np.sqrt(dot(residual, residual, n))) / strongest
