"""Lassos that share a small, well-conditioned Hessian, by cyclic coordinate descent.

    minimise over a (K):   a H aᵀ − 2·a·b + penalty·‖a‖₁

Where codes are dense, a few dozen sweeps cost less than the active set's exchanges.
"""

import numpy as np

from dxm._solvers.jit import kernel, span

MOST_SWEEPS = 100
TOLERANCE = 1e-10  # of the optimality conditions, relative to a row's largest target


@kernel
def _descend(
    hessian: np.ndarray, targets: np.ndarray, threshold: float, codes: np.ndarray, done: np.ndarray
) -> None:
    n_rows, n_atoms = targets.shape
    slopes = np.empty(n_atoms)  # b − a H
    for row in range(n_rows):
        largest = 0.0
        for k in span(0, n_atoms):
            slopes[k] = targets[row, k]
            largest = max(largest, abs(slopes[k]))
        for _ in range(MOST_SWEEPS):
            worst = 0.0
            for k in span(0, n_atoms):
                if codes[row, k] == 0 and abs(slopes[k]) <= threshold:
                    continue
                pull = slopes[k] + hessian[k, k] * codes[row, k]
                best = (pull - min(max(pull, -threshold), threshold)) / hessian[k, k]
                change = best - codes[row, k]
                codes[row, k] = best
                worst = max(worst, abs(change) * hessian[k, k])
                for j in span(0, n_atoms):
                    slopes[j] -= change * hessian[k, j]
            if worst <= TOLERANCE * largest:
                done[row] = True
                break


def descend(
    hessian: np.ndarray, targets: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """The codes for each row b of ``targets``, and which of them have converged."""
    codes, done = np.zeros(targets.shape), np.zeros(len(targets), bool)
    hessian, targets = (np.array(one, np.float64, order="C") for one in (hessian, targets))
    _descend(hessian, targets, penalty / 2, codes, done)
    return codes, done
