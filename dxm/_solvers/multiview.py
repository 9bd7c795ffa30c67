"""The generalised eigenproblem that CCA and its relatives share."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

# A direction with less than this share of the largest variance is rounding noise, even of float32.
RANK_TOLERANCE = 1e-10


def range_basis(covariance: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the directions in which the data varies, whatever its units."""
    spread = np.sqrt(np.maximum(covariance.diagonal(), 0))
    spread = np.where(spread > 1e-12 * spread.max(), spread, np.inf)
    values, vectors = linalg.eigh(covariance / spread / spread[:, None])
    kept = values > RANK_TOLERANCE * max(values[-1], 1.0)
    if kept.all():
        return np.eye(len(kept))
    units = np.where(np.isfinite(spread), spread, 0)
    return np.linalg.qr(units[:, None] * vectors[:, kept]).Q


def with_ridge(matrix: np.ndarray, ridge: float) -> np.ndarray:
    """Add ``ridge`` times the mean eigenvalue, which doesn't depend on units."""
    return matrix + ridge * np.trace(matrix) / len(matrix) * np.eye(len(matrix))


def leading_directions(
    cross: np.ndarray,
    own: Sequence[np.ndarray | None],
    constraints: Sequence[np.ndarray],
    count: int,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Maximise wᵀAw subject to wᵀBw = 1, for up to ``count`` directions with positive values.

    A is ``cross`` with its diagonal blocks replaced by ``own`` (None is zero), and B is the block
    diagonal of ``constraints``. Returns the values, falling, and each view's part of the vectors.
    """
    edges = np.cumsum([0, *map(len, constraints)])
    matrix = cross.copy()
    for block, start, stop in zip(own, edges[:-1], edges[1:], strict=True):
        matrix[start:stop, start:stop] = 0.0 if block is None else block
    top = [max(len(matrix) - count, 0), len(matrix) - 1]
    values, vectors = linalg.eigh(matrix, linalg.block_diag(*constraints), subset_by_index=top)
    kept = np.flatnonzero(values > max(1e-8 * values[-1], 0))[::-1]
    if not len(kept):
        kept = np.array([len(values) - 1])
    vectors = vectors[:, kept]
    # An eigenvector's sign is arbitrary, so its largest entry is made positive.
    largest = np.abs(vectors).argmax(axis=0)
    vectors *= np.sign(vectors[largest, np.arange(len(kept))])
    return np.maximum(values[kept], 0), np.split(vectors, edges[1:-1])
