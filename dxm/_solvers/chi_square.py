"""χ² distances between histograms. scikit-learn's loop is scalar; this one vectorises."""

import numpy as np

from dxm._solvers.jit import kernel, span


@kernel
def _overlaps(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Σ xy/(x + y), from 1/x and 1/y. An empty bin's infinity gives the right term, 0."""
    sums = np.empty((len(left), len(right)))
    for first in range(0, len(right), 64):  # a tile of the right side stays in cache
        for i in range(len(left)):
            for j in range(first, min(first + 64, len(right))):
                total = 0.0
                for f in span(0, left.shape[1]):
                    total += 1.0 / (left[i, f] + right[j, f])
                sums[i, j] = total
    return sums


def chi_square(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Σ (x − y)²/(x + y) for every pair of non-negative rows."""
    with np.errstate(divide="ignore", over="ignore"):
        overlaps = _overlaps(np.ascontiguousarray(1 / left), np.ascontiguousarray(1 / right))
    return np.maximum(left.sum(axis=1)[:, None] + right.sum(axis=1) - 4 * overlaps, 0.0)
