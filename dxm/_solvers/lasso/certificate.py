"""Duality gaps: proof of how far a code can be from the optimum over the whole dictionary."""

import numpy as np

from dxm._solvers.jit import bare
from dxm._solvers.lasso.atoms import dot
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
