"""χ² distances between histograms. scikit-learn's loop is scalar; this one vectorises."""

import numpy as np

from dxm._solvers.jit import kernel, span

TILE = 128  # rows of the right side that stay in cache
#: Stands for an empty bin. It adds nothing, and a product of four inverses stays finite.
LEAST_SHARE = 1e-60


@kernel
def _add_overlaps(left: np.ndarray, right: np.ndarray, sums: np.ndarray) -> None:
    """Add Σ xy/(x + y), which is Σ 1/(1/x + 1/y). ``right`` has a row of 1/y for each bin.

    Dividing is the slow step. So empty bins on the left are skipped, and four share a division.
    """
    bins = np.empty(left.shape[1] + 4, np.int64)
    inverses = np.empty(left.shape[1] + 4)
    for i in range(len(left)):
        count = 0
        for f in range(left.shape[1]):
            bins[count], inverses[count] = f, left[i, f]
            count += left[i, f] < 1 / LEAST_SHARE
        for spare in range(count, count + 4):
            bins[spare], inverses[spare] = 0, 1 / LEAST_SHARE
        for k in range(0, count, 4):
            f, g, h, m = bins[k], bins[k + 1], bins[k + 2], bins[k + 3]
            w, x, y, z = inverses[k], inverses[k + 1], inverses[k + 2], inverses[k + 3]
            for j in span(0, right.shape[1]):
                a, b, c, d = w + right[f, j], x + right[g, j], y + right[h, j], z + right[m, j]
                sums[i, j] += ((a + b) * (c * d) + (c + d) * (a * b)) / ((a * b) * (c * d))


def chi_square(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Σ (x − y)²/(x + y) for every pair of rows of shares or counts."""
    of_left = np.ascontiguousarray(1 / np.maximum(left, LEAST_SHARE, dtype=np.float64))
    overlaps = np.empty((len(left), len(right)))
    for start in range(0, len(right), TILE):
        tile = np.maximum(right[start : start + TILE].T, LEAST_SHARE, dtype=np.float64, order="C")
        sums = np.zeros((len(left), tile.shape[1]))
        _add_overlaps(of_left, 1 / tile, sums)
        overlaps[:, start : start + TILE] = sums
    return np.maximum(left.sum(axis=1)[:, None] + right.sum(axis=1) - 4 * overlaps, 0.0)
