"""Neighbour graphs on a bounded sample of rows."""

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from dxm._data.labels import Labels
from dxm._estimator.training_set import TrainingSet
from dxm._methods import moments

SAMPLE_ROWS = 2048


def memory(data: TrainingSet) -> int:
    """Bytes for the sample, and for its distances, edges and Laplacian."""
    n_rows = min(len(data), SAMPLE_ROWS)
    n_features = sum(moments.view_widths(data).values())
    return 8 * n_rows * (7 * n_rows + 3 * n_features + len(data.all_labels.classes))


def squared_distances(rows: np.ndarray) -> np.ndarray:
    """Rounded, so that equal distances stay equal and neighbours don't depend on noise."""
    distances = euclidean_distances(rows, squared=True)
    step = 1e-10 * (distances.max() or 1.0)
    return np.rint(distances / step) * step


def shared_labels(labels: Labels) -> np.ndarray:
    marks = labels.matrix.astype(float)
    return (marks @ marks.T).toarray()


def nearest(distances: np.ndarray, count: int) -> np.ndarray:
    """Join each row to its ``count`` nearest others, both ways. Infinite distances join nothing."""
    distances = distances + np.diag(np.full(len(distances), np.inf))
    edges = np.zeros(distances.shape, bool)
    closest = np.argsort(distances, kind="stable")[:, :count]
    np.put_along_axis(edges, closest, True, axis=1)
    edges &= np.isfinite(distances)
    return edges | edges.T


def scatter(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """XᵀLX over the total weight: half the mean of (x − x′)ᵀ(x − x′) over the edges."""
    laplacian = np.diag(weights.sum(axis=1)) - weights.astype(float)
    return rows.T @ laplacian @ rows / (weights.sum() or 1.0)
